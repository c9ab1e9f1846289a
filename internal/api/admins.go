package api

import (
	"net/http"
	"time"

	"tunneld/identity"
)

// The routes that say who may change a session.
var (
	ListAdmins     = Route[None, Admins]{http.MethodGet, "/v1/admins", Anyone, 10 * time.Second}
	AddAdmin       = Route[AddAdminRequest, Admins]{http.MethodPost, "/v1/admins/add", Owner, 30 * time.Second}
	RemoveAdmin    = Route[RemoveAdminRequest, Review]{http.MethodPost, "/v1/admins/remove", Owner, 30 * time.Second}
	SetSilence     = Route[SilenceRequest, Admins]{http.MethodPost, "/v1/admins/silence", Owner, 30 * time.Second}
	GetLevel       = Route[None, Level]{http.MethodGet, "/v1/level", Anyone, 10 * time.Second}
	RaiseLevel     = Route[LevelRequest, Level]{http.MethodPost, "/v1/level", Owner, 30 * time.Second}
	SetRecoveryKey = Route[RecoveryKeyRequest, Admins]{http.MethodPost, "/v1/recovery-key", Owner, 30 * time.Second}
	UseRecoveryKey = Route[RecoverRequest, Review]{http.MethodPost, "/v1/recovery-key/use", Owner, time.Minute}
)

// An AdminRole is what an admin may do.
type AdminRole string

// The roles.
const (
	AdminFull  AdminRole = "full"
	AdminAdmit AdminRole = "admit" // redeem invites, and remove ephemeral members
)

// Admins says who may change the session.
type Admins struct {
	Session     identity.Session `json:"session"`
	Admins      []Admin          `json:"admins"`                // the full ones first
	RecoveryKey identity.ID      `json:"recovery_key,omitzero"` // its public half
	Silence     time.Duration    `json:"silence_ns,omitempty"`  // zero at level 1
	Strict      bool             `json:"strict,omitempty"`
	Notices     []string         `json:"notices,omitempty"`
}

// An Admin is a member that may sign the roster.
type Admin struct {
	Member
	Role   AdminRole `json:"role"`
	Since  time.Time `json:"since,omitzero"`  // zero for the founder
	Signed time.Time `json:"signed,omitzero"` // when it last did, by its own clock; zero at level 1
}

// AddAdminRequest makes a member an admin.
type AddAdminRequest struct {
	Member string    `json:"member"`          // a name, a virtual address or an ID
	Role   AdminRole `json:"role,omitempty"`  // full, if empty
	Force  bool      `json:"force,omitempty"` // as in LevelRequest
}

// RemoveAdminRequest makes an admin an ordinary member.
type RemoveAdminRequest struct {
	Member string `json:"member"` // a name, a virtual address or an ID
	// UndoRemovals brings back the members that it removed in this last period.
	UndoRemovals time.Duration `json:"undo_removals_ns,omitempty"`
}

// A Review says what admins did before they lost their rights.
type Review struct {
	Former   []Member  `json:"former"`
	Since    time.Time `json:"since"`
	Deeds    []Deed    `json:"deeds"`             // the latest since then, the oldest first
	Earlier  int       `json:"earlier,omitempty"` // how many more there were
	Returned []Member  `json:"returned"`          // those whose removal was undone
	Notices  []string  `json:"notices,omitempty"`
}

// A Deed is a change that a former admin made.
type Deed struct {
	Time   time.Time `json:"time"` // by its own clock
	Admin  string    `json:"admin"`
	Kind   string    `json:"kind"` // as in Event
	Name   string    `json:"name,omitempty"`
	Detail string    `json:"detail,omitempty"`
	Undo   string    `json:"undo,omitempty"` // how to undo one of this kind
}

// SilenceRequest says how long a node may hear from no admin.
type SilenceRequest struct {
	After  time.Duration `json:"after_ns"`
	Strict bool          `json:"strict,omitempty"` // it then denies all traffic
	Force  bool          `json:"force,omitempty"`  // as in LevelRequest
}

// Level says which kind of roster the session has, and who could not follow it to the next.
type Level struct {
	Level      int      `json:"level"`
	Highest    int      `json:"highest"` // that this daemon speaks
	OldMembers []string `json:"old_members,omitempty"`
	OldServers []string `json:"old_servers,omitempty"`
}

// LevelRequest raises the session's level.
type LevelRequest struct {
	Level int  `json:"level"`
	Force bool `json:"force,omitempty"` // even if that cuts off members or servers that are too old
}

// RecoveryKeyRequest names the next recovery key, which the caller has made and saved.
type RecoveryKeyRequest struct {
	Key     identity.ID `json:"key"`               // its Ed25519 public half
	Replace []byte      `json:"replace,omitempty"` // the seed of the current one, if there is one
	Force   bool        `json:"force,omitempty"`   // as in LevelRequest
}

// RecoverRequest makes this machine the only admin.
type RecoverRequest struct {
	Seed []byte `json:"seed"` // of the recovery key
	// UndoRemovals brings back the members that were removed in this last period.
	UndoRemovals time.Duration `json:"undo_removals_ns,omitempty"`
}
