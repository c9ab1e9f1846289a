//go:build linux

package compat

import (
	"go/types"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"tunneld/identity"
	_ "tunneld/internal/wire/pb"
	"tunneld/rendezvous"
)

func TestFrozenMessages(t *testing.T) {
	f := Facts{}
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		if !strings.HasPrefix(file.Path(), "google/") {
			f.addDeclarations(t, file)
		}
		return true
	})
	Nodes.Hold(t, "testdata/messages.txt", f)
}

// A scope is a file or a message.
type scope interface {
	Enums() protoreflect.EnumDescriptors
	Messages() protoreflect.MessageDescriptors
}

func (f Facts) addDeclarations(t *testing.T, s scope) {
	for i := range s.Enums().Len() {
		enum := s.Enums().Get(i)
		for j := range enum.Values().Len() {
			value := enum.Values().Get(j)
			f.Add("%s %d: %s", enum.FullName(), value.Number(), value.Name())
		}
	}
	for i := range s.Messages().Len() {
		message := s.Messages().Get(i)
		for j := range message.Fields().Len() {
			field := message.Fields().Get(j)
			f.Add("%s %d: %s %s = %x", message.FullName(), field.Number(), typeOf(field), field.Name(), encodeAlone(t, field))
		}
		f.addDeclarations(t, message)
	}
}

func typeOf(field protoreflect.FieldDescriptor) string {
	name := field.Kind().String()
	switch {
	case field.Message() != nil:
		name = string(field.Message().Name())
	case field.Enum() != nil:
		name = string(field.Enum().Name())
	}
	switch {
	case field.Cardinality() == protoreflect.Repeated:
		return "repeated " + name
	case field.ContainingOneof() != nil:
		return "oneof(" + string(field.ContainingOneof().Name()) + ") " + name
	}
	return name
}

// encodeAlone returns a message with only that field set, which no new field changes.
func encodeAlone(t *testing.T, field protoreflect.FieldDescriptor) []byte {
	m := dynamicpb.NewMessage(field.ContainingMessage())
	switch {
	case field.IsMap():
		m.Mutable(field).Map().Set(sample(field.MapKey()).MapKey(), sample(field.MapValue()))
	case field.IsList():
		m.Mutable(field).List().Append(sample(field))
	default:
		m.Set(field, sample(field))
	}
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(m)
	require.NoError(t, err)
	return encoded
}

func sample(field protoreflect.FieldDescriptor) protoreflect.Value {
	switch field.Kind() {
	case protoreflect.BoolKind:
		return protoreflect.ValueOfBool(true)
	case protoreflect.EnumKind:
		return protoreflect.ValueOfEnum(1)
	case protoreflect.Int32Kind, protoreflect.Sint32Kind, protoreflect.Sfixed32Kind:
		return protoreflect.ValueOfInt32(-2)
	case protoreflect.Int64Kind, protoreflect.Sint64Kind, protoreflect.Sfixed64Kind:
		return protoreflect.ValueOfInt64(-2)
	case protoreflect.Uint32Kind, protoreflect.Fixed32Kind:
		return protoreflect.ValueOfUint32(300)
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return protoreflect.ValueOfUint64(300)
	case protoreflect.StringKind:
		return protoreflect.ValueOfString("a")
	case protoreflect.BytesKind:
		return protoreflect.ValueOfBytes([]byte{0xff})
	}
	return protoreflect.ValueOfMessage(dynamicpb.NewMessage(field.Message()))
}

// wireTypes are those whose every constant means something to a peer.
var wireTypes = []string{
	"identity.Purpose", "mux.Code", "mux.Kind", "quic.ApplicationErrorCode", "quic.StreamErrorCode",
	"roster.EventKind", "roster.Reason", "wire.HelloFlags",
}

func TestFrozenProtocol(t *testing.T) {
	f := Facts{}
	for _, pkg := range product(t) {
		for c := range declared[*types.Const](pkg.Types) {
			if slices.Contains(wireTypes, spell(c.Type())) {
				f.addConstant(c)
			}
		}
		for _, header := range literals(pkg, "tunneld/mux.Header") {
			if header["Method"] != nil {
				f.Add("stream %s: kind %s, version %s", header["Method"], header["Kind"], header["Version"])
			}
		}
	}
	f.addNamed(t, "tunneld/mux", "presharedKeyLabel", "streamSecretLabel")
	f.addNamed(t, "tunneld/rendezvous", "alpn")
	f.addNamed(t, "tunneld/internal/session/join", "joinExporter")
	f.addNamed(t, "tunneld/internal/machine/websock", "path")
	f.addNamed(t, "tunneld/internal/wire", "MinTrain", "MaxTrain")

	key, peer := identity.KeyFromSeed(identity.Seed{1}), identity.KeyFromSeed(identity.Seed{2}).ID()
	shared, err := key.Agree("purpose", peer)
	require.NoError(t, err)
	f.Add("sample agreed key = %x", shared)
	f.Add("sample derived key = %x", key.Derive("purpose"))
	f.Add("sample grant = %x", rendezvous.Locator{Token: rendezvous.Token{3}}.For(identity.Session{4}).Grant)
	Nodes.Hold(t, "testdata/protocol.txt", f)
}
