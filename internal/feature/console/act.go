package console

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"al.essio.dev/pkg/shellescape"

	"tunneld/internal/wire/armor"
)

// An action is a form that stands for a command.
type action struct {
	command     string // its words
	id          string // its name in links, if that is not command
	Title, Verb string
	About       string
	Fields      []field
	back        string // the page that shows its outcome
	local       bool   // it changes this machine, not the session
	// cuts says what the action would cut off. One that has it is shown in red.
	cuts func(*visit) ([]string, error)
	// warns says what else to know first.
	warns func(*visit) ([]string, error)
	// file, if set, is the field that names a file, as which the command's output is offered.
	file string
}

// A field is one part of a command line.
type field struct {
	// Name is that of the flag, unless the field is an argument.
	Name, Label, Hint string
	Kind              kind
	Choices           []choice
	argument          bool
	before            string // a word that comes before the argument
	many              bool   // words, parted by spaces or commas
	orElse            string // the flag that stands for no value
	Required, Rare    bool
}

type choice struct{ Value, Label string }

// A kind is how a field is shown.
type kind string

const (
	textField   kind = ""
	givenField  kind = "given" // by the link that led to the form
	switchField kind = "switch"
	linesField  kind = "lines"
	// secretField goes to standard input. No other field may name a file.
	secretField kind = "secret"
)

// A filledField is a field and its value.
type filledField struct {
	field
	Value string
}

// Holding returns the field as form fills it.
func (f field) Holding(form url.Values) filledField { return filledField{f, form.Get(f.Name)} }

func (f field) values(form url.Values) []string {
	text, parts := strings.TrimSpace(form.Get(f.Name)), ""
	switch {
	case f.Kind == linesField:
		parts = "\r\n"
	case f.many:
		parts = ", \t\r\n"
	}
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(parts, r) })
}

// line returns the command's arguments, and its input. No value can pass for a flag.
func (a *action) line(form url.Values) (args []string, stdin string) {
	var words, flags []string
	for _, f := range a.Fields {
		values := f.values(form)
		switch {
		case len(values) == 0 && f.orElse != "":
			flags = append(flags, f.orElse)
		case len(values) == 0:
		case f.argument && f.before != "":
			words = append(append(words, f.before), values...)
		case f.argument:
			words = append(words, values...)
		case f.Kind == switchField:
			flags = append(flags, "--"+f.Name)
		case f.Kind == secretField:
			flags, stdin = append(flags, "--"+f.Name+"=-"), values[0]
		default:
			for _, value := range values {
				flags = append(flags, "--"+f.Name+"="+value)
			}
		}
	}
	if slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") }) {
		return slices.Concat(strings.Fields(a.command), flags, []string{"--"}, words), stdin
	}
	return slices.Concat(strings.Fields(a.command), words, flags), stdin
}

// Command returns the line to type for the same effect.
func (a *action) Command(form url.Values) string {
	args, _ := a.line(form)
	return "sudo tunneld " + shellescape.QuoteCommand(args)
}

// Dangerous reports whether the action cuts something off.
func (a *action) Dangerous() bool { return a.cuts != nil }

// HasRare reports whether some fields are folded away.
func (a *action) HasRare() bool {
	return slices.ContainsFunc(a.Fields, func(f field) bool { return f.Rare })
}

// FillsRare reports whether form gives one of those a value, which must then be in sight.
func (a *action) FillsRare(form url.Values) bool {
	return slices.ContainsFunc(a.Fields, func(f field) bool { return f.Rare && form.Get(f.Name) != "" })
}

// check keeps a missing argument from shifting the others, or turning the command into another.
func (a *action) check(form url.Values) error {
	for _, f := range a.Fields {
		values := f.values(form)
		if f.Required && len(values) == 0 {
			return fmt.Errorf("%q is empty", f.Label)
		}
		if f.Choices != nil && !slices.ContainsFunc(f.Choices, func(c choice) bool { return c.Value == strings.Join(values, "") }) {
			return fmt.Errorf("%q has a value that is not on its list", f.Label)
		}
	}
	return nil
}

func (v *visit) action() (*action, error) {
	a := findAction(v.Form.Get("do"))
	switch {
	case a == nil:
		return nil, errNoPage
	case a.local && !v.who.local:
		return nil, errors.New("only someone on this machine may change it; run `sudo tunneld console` there")
	}
	v.Section = a.back
	maps.DeleteFunc(v.Form, func(name string, _ []string) bool { // so that what is shown and what is run cannot differ
		return name != "do" && name != "seen" && !slices.ContainsFunc(a.Fields, func(f field) bool { return f.Name == name })
	})
	return a, nil
}

// An actionPage is an action's form.
type actionPage struct {
	*action
	Back           string
	Cuts, Warnings []string
	Failure        string
}

// Seen stands for all that the form says of its effects.
func (p actionPage) Seen() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, p.Cuts, p.Warnings)))
}

func showAction(v *visit) error {
	a, err := v.action()
	if err != nil {
		return err
	}
	return v.showForm(http.StatusOK, a, "")
}

func (v *visit) describe(a *action) (page actionPage, err error) {
	page = actionPage{action: a, Back: a.back}
	if a.cuts != nil {
		page.Cuts, err = a.cuts(v)
	}
	if a.warns != nil && err == nil {
		page.Warnings, err = a.warns(v)
	}
	return page, err
}

func (v *visit) showForm(status int, a *action, failure string) error {
	page, err := v.describe(a)
	if page.Failure = failure; err == nil {
		v.render(status, "act", page)
	}
	return err
}

// showCommand lets the form's command follow what is typed.
func showCommand(v *visit) error {
	a, err := v.action()
	if err == nil {
		v.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprint(v.w, v.Typed(a.Command(v.Form)))
	}
	return err
}

func runAction(v *visit) error {
	a, err := v.action()
	if err != nil {
		return err
	}
	if err := a.check(v.Form); err != nil {
		return v.showForm(http.StatusUnprocessableEntity, a, err.Error())
	}
	if now, err := v.describe(a); err != nil {
		return err
	} else if v.Form.Has("seen") && v.Form.Get("seen") != now.Seen() {
		return v.showForm(http.StatusConflict, a, "Nothing was done, since its effect has changed while this page was open. Read it again.")
	}
	args, stdin := a.line(v.Form)
	out := v.cfg.Run(v.r.Context(), v.client, args, stdin)
	if out.Failed {
		reason, _, _ := strings.Cut(strings.TrimPrefix(out.Stderr, "tunneld: "), "\nRun `tunneld")
		return v.showForm(http.StatusUnprocessableEntity, a, reason)
	}
	done := newOutcome(v.Typed(a.Command(v.Form)), out.Stdout+out.Stderr)
	if a.file != "" {
		done.Text, done.File, done.FileName = strings.TrimSpace(out.Stderr), out.Stdout, strings.TrimSpace(v.Form.Get(a.file))+".conf"
	}
	return v.finish(a.back, done)
}

// finish leads on to a page, so that reloading it repeats nothing.
func (v *visit) finish(page string, done outcome) error {
	return v.redirect(string(link(page, nil, "done", v.outcomes.keep(v.who, done))))
}

// An outcome is what an action printed. It may hold a secret, so it is shown once.
type outcome struct {
	Command, Text, Invite string
	File, FileName        string
}

// HasColumns reports whether Text is laid out with spaces.
func (o outcome) HasColumns() bool { return strings.Contains(o.Text, "  ") }

// newOutcome sets an invite that has a line to itself apart from the rest.
func newOutcome(command, printed string) outcome {
	o := outcome{Command: command}
	for line := range strings.Lines(printed) {
		if word := strings.TrimSpace(line); strings.HasPrefix(word, string(armor.Invite)) {
			o.Invite = word
		} else {
			o.Text += line
		}
	}
	o.Text = strings.TrimSpace(o.Text)
	return o
}

const outcomeLife = time.Minute

// outcomes wait for the page that shows them.
type outcomes struct{ waiting sync.Map }

type outcomeKey struct {
	who visitor
	id  string
}

func (o *outcomes) keep(who visitor, done outcome) (id string) {
	key := outcomeKey{who, rand.Text()}
	o.waiting.Store(key, &done)
	time.AfterFunc(outcomeLife, func() { o.waiting.Delete(key) })
	return key.id
}

func (o *outcomes) take(who visitor, id string) *outcome {
	found, _ := o.waiting.LoadAndDelete(outcomeKey{who, id})
	done, _ := found.(*outcome)
	return done
}
