package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"filippo.io/age"
	agearmor "filippo.io/age/armor"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

const (
	// ageIntro begins a file of age's that is not armoured.
	ageIntro = "age-encryption.org/"
	// maxWorkFactor bounds the memory that a file can make scrypt use, to 1 GiB. age writes 18.
	maxWorkFactor = 20
	maxPassphrase = 4 << 10
)

// A passphrase is where a command gets one: from a file, or else the terminal.
type passphrase struct {
	app    *app
	file   string
	wanted bool // for a new file
}

// passphraseToOpen gives cmd the flag for reading an encrypted file.
func (a *app) passphraseToOpen(cmd *cobra.Command, flag, what string) *passphrase {
	p := &passphrase{app: a}
	cmd.Flags().StringVar(&p.file, flag, "", "read the passphrase of "+what+" from the first line of this `file`, and do not ask")
	return p
}

// passphraseToSeal gives cmd the flags for encrypting FILE.
func (a *app) passphraseToSeal(cmd *cobra.Command) *passphrase {
	p := &passphrase{app: a}
	cmd.Flags().BoolVar(&p.wanted, "passphrase", false, "ask for a passphrase, and encrypt FILE with it")
	cmd.Flags().Var(parsed(&p.file, "", func(path string) (string, error) {
		if path == "" { // an unset variable in a script must not leave a key in the clear
			return "", errors.New("want the name of a file")
		}
		return path, nil
	}), "passphrase-file", "encrypt FILE with the first line of this `file`")
	cmd.MarkFlagsMutuallyExclusive("passphrase", "passphrase-file")
	return p
}

func (p *passphrase) given() bool { return p.wanted || p.file != "" }

// seal encrypts data as `age --passphrase --armor` does, if the user asked for that.
func (p *passphrase) seal(ctx context.Context, data []byte) ([]byte, error) {
	if !p.given() {
		return data, nil
	}
	text, err := p.read(ctx, "New passphrase: ")
	if err != nil {
		return nil, err
	}
	if p.file == "" {
		if again, err := p.read(ctx, "The same again: "); err != nil {
			return nil, err
		} else if again != text {
			return nil, errors.New("the two passphrases differ, and nothing was saved; try again")
		}
	}
	recipient, err := age.NewScryptRecipient(text)
	if err != nil {
		return nil, err
	}
	var sealed bytes.Buffer
	armoured := agearmor.NewWriter(&sealed)
	w, err := age.Encrypt(armoured, recipient)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(data)
	err = errors.Join(err, w.Close(), armoured.Close())
	return sealed.Bytes(), err
}

// open returns the text of a file, which is decrypted if need be. It returns
// errTooLarge if that has more than limit bytes.
func (p *passphrase) open(ctx context.Context, path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := readUpTo(f, 4*limit) // armour adds a third, and UTF-16 doubles that
	if err != nil {
		return nil, err
	}
	sealed, err := ciphertext(data)
	if err != nil {
		return nil, err
	}
	if sealed != nil {
		text, err := p.read(ctx, "Passphrase of "+path+": ")
		if err != nil {
			return nil, fmt.Errorf("%s is encrypted: %w", path, err)
		}
		if data, err = decrypt(sealed, text); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return readUpTo(asText(bytes.NewReader(data)), limit)
}

// ciphertext returns nil if data is no file of age's.
func ciphertext(data []byte) (io.Reader, error) {
	if bytes.HasPrefix(data, []byte(ageIntro)) {
		return bytes.NewReader(data), nil
	}
	text, err := io.ReadAll(asText(bytes.NewReader(data)))
	if text = bytes.TrimSpace(text); err != nil || !bytes.HasPrefix(text, []byte(agearmor.Header)) {
		return nil, err
	}
	return agearmor.NewReader(bytes.NewReader(text)), nil
}

func decrypt(sealed io.Reader, passphrase string) (data []byte, err error) {
	key, err := age.NewScryptIdentity(passphrase)
	if err != nil {
		return nil, err
	}
	key.SetMaxWorkFactor(maxWorkFactor)
	r, err := age.Decrypt(sealed, key)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, errors.New("the passphrase is wrong; try again. A file that was encrypted to a key needs `age --decrypt` first")
	} else if err == nil {
		data, err = io.ReadAll(r)
	}
	if err != nil {
		return nil, fmt.Errorf("it cannot be decrypted, and may be damaged or cut off; copy it again (%.200s)", err.Error())
	}
	return data, nil
}

var errTooLarge = errors.New("the file is too large")

func readUpTo(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(data)) > limit {
		return nil, errTooLarge
	}
	return data, err
}

func (p *passphrase) read(ctx context.Context, prompt string) (text string, err error) {
	if p.file != "" {
		text, err = readPassphraseFile(p.file)
	} else {
		text, err = p.app.askSecret(ctx, prompt)
	}
	if err == nil && text == "" {
		err = errors.New("the passphrase is empty; give one")
	}
	return text, err
}

func readPassphraseFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := readUpTo(asText(f), maxPassphrase)
	if errors.Is(err, errTooLarge) {
		return "", fmt.Errorf("%s has more than %d KiB; it should hold the passphrase alone", path, maxPassphrase>>10)
	}
	line, _, _ := strings.Cut(string(text), "\n")
	return strings.TrimSuffix(line, "\r"), err
}

// askSecret reads a line without echo, and gives way to Ctrl-C.
func (a *app) askSecret(ctx context.Context, prompt string) (string, error) {
	terminal, ok := a.stdin.(*os.File)
	if !ok || !isTerminal(terminal) {
		return "", errors.New("there is no terminal to ask for the passphrase on; name a file that holds it, as --help shows")
	}
	fd := int(terminal.Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	fmt.Fprint(a.stderr.w, harmless(prompt))
	defer a.stderr.write("")
	var secret []byte
	done := make(chan error, 1)
	go func() {
		var err error
		secret, err = term.ReadPassword(fd)
		done <- err
	}()
	select {
	case err := <-done:
		return string(secret), err
	case <-ctx.Done():
		return "", errors.Join(ctx.Err(), term.Restore(fd, before))
	}
}
