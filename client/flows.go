package client

import (
	"context"

	"tunneld/internal/api"
)

type (
	// FlowsRequest selects flows.
	FlowsRequest = api.FlowsRequest
	// Flows is a part of the flow log.
	Flows = api.Flows
	// A Flow is a connection, a send, or an attempt at one.
	Flow = api.Flow
	// A FlowVerdict says whether a flow was let through.
	FlowVerdict = api.FlowVerdict
)

// TopicFlows is the topic of findings on the flow log.
const TopicFlows = api.TopicFlows

// The verdicts on a flow.
const (
	FlowAllowed = api.FlowAllowed
	FlowDenied  = api.FlowDenied
)

// ListFlows reads the flow log. To follow it, pass each answer's Cursor as the next After.
func (c Client) ListFlows(ctx context.Context, req FlowsRequest) (Flows, error) {
	return call(ctx, c, api.ListFlows, req)
}
