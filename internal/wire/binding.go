package wire

import "context"

// A Binding is what a server said when it bound a node.
type Binding struct {
	Number   uint64
	Features Features
}

type bindingKey struct{}

// WithBinding marks ctx as the life of b.
func WithBinding(ctx context.Context, b Binding) context.Context {
	return context.WithValue(ctx, bindingKey{}, b)
}

// BindingOf returns the binding whose life ctx is, or the zero Binding.
func BindingOf(ctx context.Context) Binding {
	b, _ := ctx.Value(bindingKey{}).(Binding)
	return b
}
