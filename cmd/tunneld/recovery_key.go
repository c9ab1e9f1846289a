package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/wire/armor"
)

func (a *app) recoveryKeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recovery-key",
		Short: "Make or use the key that takes a session back",
		Long: `A recovery key makes any member the session's only admin, after the others are
lost or stolen. Nobody joins again, and no address changes. Keep it off the session's
machines: it fits on a slip of paper.`,
		Example: `  sudo tunneld recovery-key create /media/stick/recovery.key
  sudo tunneld recovery-key use /media/stick/recovery.key`,
		Args: noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.ListAdmins, api.None{}, func(p *printer, list api.Admins) {
				if list.RecoveryKey == (identity.ID{}) {
					p.line("The session has no recovery key. Make one with `sudo tunneld recovery-key create FILE` on the host.")
				} else {
					p.line("The recovery key is %s.", list.RecoveryKey.Short())
				}
			})
		},
	}
	cmd.AddCommand(a.recoveryKeyCreateCommand(), a.recoveryKeyUseCommand())
	return cmd
}

func (a *app) recoveryKeyCreateCommand() *cobra.Command {
	var (
		req     api.RecoveryKeyRequest
		oldPath string
	)
	cmd := &cobra.Command{
		Use:   "create FILE",
		Short: "Make the session's recovery key, and save it to a new file",
		Long: `Make a recovery key. The host makes the first, and can then be removed or leave
like any other admin. Only the current key can name the next, on any full admin, so a
lost one cannot be replaced: keep two copies. This moves the session to level 2.`,
		Example: `  sudo tunneld recovery-key create recovery.key --passphrase
  sudo tunneld recovery-key create new.key --replace recovery.key`,
		Args: takes("FILE"),
	}
	sealing, opening := a.passphraseToSeal(cmd), a.passphraseToOpen(cmd, "old-passphrase-file", "the key to replace")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, path := cmd.Context(), args[0]
		before, err := api.ListAdmins.Call(ctx, a.client(), api.None{})
		if err != nil {
			return err
		}
		if oldPath != "" {
			if req.Replace, err = readRecoveryKey(ctx, oldPath, opening); err != nil {
				return err
			}
		}
		key := identity.NewKey()
		data, err := sealing.seal(ctx, formatRecoveryKey(key, before.Session))
		if err != nil {
			return err
		}
		if err := saveSecret(path, data, false); err != nil {
			return err
		}
		req.Key = key.ID()
		after, err := api.SetRecoveryKey.Call(ctx, a.client(), req)
		if err != nil {
			return a.discardUnusedKey(ctx, path, req.Key, err)
		}
		return report(a, after, func(p *printer, list api.Admins) {
			p.line("Saved recovery key %s to %s. Whoever can read it can take the session over, so move it off this machine.", req.Key.Short(), path)
			p.line("It cannot be made again: keep two copies.")
			p.paragraph(list.Notices...)
		})
	}
	cmd.Flags().StringVar(&oldPath, "replace", "", "`file` of the current recovery key, which then stops working")
	forceLevelFlag(cmd, &req.Force)
	return cmd
}

// discardUnusedKey removes the file of a key that the session is known not to have taken.
func (a *app) discardUnusedKey(ctx context.Context, path string, key identity.ID, failure error) error {
	now, err := api.ListAdmins.Call(ctx, a.client(), api.None{})
	if err != nil || now.RecoveryKey == key || api.CodeOf(failure) == api.CodeTimeout {
		return fmt.Errorf("%w. Keep %s if `tunneld admins` shows the recovery key %s", failure, path, key.Short())
	}
	return errors.Join(failure, os.Remove(path))
}

func (a *app) recoveryKeyUseCommand() *cobra.Command {
	var req api.RecoverRequest
	cmd := &cobra.Command{
		Use:   "use FILE",
		Short: "Make this machine the only admin",
		Long: `Make this member the session's only admin, even if a thief has removed it. Every
invite is revoked, and the former admins stay members until you remove them. Their
changes stand as far as this machine has seen them, and the latest are shown. Choose a
machine that is up to date, and whose disk or backup the thief does not have.`,
		Example: `  sudo tunneld recovery-key use recovery.key
  sudo tunneld recovery-key use recovery.key --undo-removals 2d`,
		Args: takes("FILE"),
	}
	opening := a.passphraseToOpen(cmd, "passphrase-file", "FILE")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if req.Seed, err = readRecoveryKey(cmd.Context(), args[0], opening); err != nil {
			return err
		}
		return ask(a, cmd, api.UseRecoveryKey, req, func(p *printer, review api.Review) {
			p.line("This machine is now the session's only admin, and every invite is revoked.")
			printReview(p, review)
		})
	}
	undoRemovalsFlag(cmd, &req.UndoRemovals)
	return cmd
}

// formatRecoveryKey returns the text of a key's file, in groups that are easy to copy by hand.
func formatRecoveryKey(key identity.Key, session identity.Session) []byte {
	const groupSize, groupsInLine = 6, 4
	seed := key.Seed()
	letters := strings.TrimPrefix(armor.Encode(armor.RecoveryKey, seed[:]), string(armor.RecoveryKey))
	text := fmt.Appendf(nil, "Key %s takes over session %s. Keep it secret.\nOnly the lines below are needed.\n\n%s\n", key.ID().Short(), session, armor.RecoveryKey)
	for line := range slices.Chunk([]byte(letters), groupSize*groupsInLine) {
		text = fmt.Appendf(text, "%s\n", bytes.Join(slices.Collect(slices.Chunk(line, groupSize)), []byte(" ")))
	}
	return text
}

// lookalikes mends the digits that the alphabet lacks, and that a reader of paper may see in it.
var lookalikes = strings.NewReplacer("0", "o", "1", "l", "8", "b", "9", "g")

func parseRecoveryKey(text string) (seed []byte, err error) {
	seed, err = armor.Decode(armor.RecoveryKey, lookalikes.Replace(text))
	if err == nil && len(seed) != len(identity.Seed{}) {
		return nil, errors.New("the recovery key is not well formed; use another copy")
	}
	return seed, err
}

func readRecoveryKey(ctx context.Context, path string, p *passphrase) (seed []byte, err error) {
	text, err := p.open(ctx, path, armor.MaxText)
	if errors.Is(err, errTooLarge) {
		return nil, fmt.Errorf("%s has more than %d KiB, which no recovery key has", path, armor.MaxText>>10)
	} else if err != nil {
		return nil, err
	}
	if seed, err = parseRecoveryKey(string(text)); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return seed, nil
}
