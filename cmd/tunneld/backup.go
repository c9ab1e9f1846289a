package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/daemon"
	"tunneld/internal/session/store"
)

func (a *app) backupCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save this admin's key and roster to a file",
		Long: `Save all that "tunneld restore" needs to put another machine in the place of this
one, which is the host or another full admin. The file holds its key: whoever can read
it controls the session. With a passphrase it is encrypted, in the format of age.`,
		Example: `  sudo tunneld backup session.backup
  sudo tunneld backup session.backup --passphrase`,
		Args: takes("FILE"),
	}
	sealing := a.passphraseToSeal(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		path := args[0]
		backup, err := api.GetBackup.Call(cmd.Context(), a.client(), api.None{})
		if err != nil {
			return err
		}
		data, err := sealing.seal(cmd.Context(), backup.Data)
		if err != nil {
			return err
		}
		if err := saveSecret(path, data, force); errors.Is(err, errExists) {
			return fmt.Errorf("%w, or replace it with --force", err)
		} else if err != nil {
			return err
		}
		backup.Data = nil
		a.noteChange(true)
		return report(a, backup, func(p *printer, b api.Backup) {
			advice := "Keep the file secret: it holds this machine's key."
			if sealing.given() {
				advice = "Nothing opens it without the passphrase."
			}
			p.line("Saved the session and its %s to %s. %s", count(b.Members, "member"), path, advice)
			if b.EventsLeftOut > 0 {
				p.line("The log is too long for it, so it lacks the oldest %s. `tunneld log --json` prints them all.", count(b.EventsLeftOut, "event"))
			}
		})
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace FILE if it exists")
	return cmd
}

var errExists = errors.New("exists; choose another name")

// saveSecret writes a file of mode 0600, whole or not at all.
func saveSecret(path string, data []byte, replace bool) error {
	switch old, err := os.Lstat(path); {
	case err == nil && !old.Mode().IsRegular():
		return fmt.Errorf("%s is not a plain file; give the name of a new one", path)
	case err == nil && !replace:
		return fmt.Errorf("%s %w", path, errExists)
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".tunneld-backup-*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync() // not every system can
		dir.Close()
	}
	return nil
}

func (a *app) restoreCommand() *cobra.Command {
	var (
		req          api.RestoreRequest
		check, force bool
		opening      *passphrase
	)
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Take the place of a host or other admin, from its backup",
		Long: `Make this machine, which must be in no session, the host or other admin that
"tunneld backup" saved, and bring it up. If no daemon is running, one is started.
The old machine steps down when it hears of this, so on a terminal you are asked
first if it is online. To try a backup without taking its place, use --check. An
encrypted backup asks for its passphrase.

The backup may be old: the host catches up from its members and servers, and no
removal is undone. Every earlier invite is revoked. Names that the old host gave
to --advertise are kept, and bare addresses are not.`,
		Example: `  sudo tunneld restore session.backup
  sudo tunneld restore session.backup --check
  sudo tunneld restore session.backup --advertise vpn.example.com`,
		Args:    takes("FILE"),
		PreRunE: func(*cobra.Command, []string) error { return checkHosts(req.Advertise) },
		RunE: func(cmd *cobra.Command, args []string) error {
			backup, data, err := readBackup(cmd.Context(), args[0], opening)
			if err != nil {
				return err
			}
			if check || !force && a.interactive() {
				found, err := daemon.CheckBackup(cmd.Context(), daemon.System(daemon.Offloads{}), backup)
				if err != nil {
					return err
				}
				if check {
					return report(a, found, printBackupCheck)
				}
				if err := a.confirmTakeOver(cmd.Context(), found); err != nil {
					return err
				}
			}
			req.Data = data
			show := func(p *printer, status api.Status) { printUp(p, api.UpResult{Status: status}) }
			if err := ask(a, cmd, api.Restore, req, show); api.CodeOf(err) != api.CodeNoDaemon {
				return err
			}
			if err := a.startDaemon(cmd.Context()); err != nil {
				return err
			}
			return ask(a, cmd, api.Restore, req, show)
		},
	}
	opening = a.passphraseToOpen(cmd, "passphrase-file", "FILE")
	cmd.Flags().StringSliceVar(&req.Advertise, "advertise", nil, "`host` name or address by which others reach this machine; may be repeated")
	cmd.Flags().BoolVar(&check, "check", false, "say what the backup holds and whether its host is online, and change nothing")
	cmd.Flags().BoolVar(&force, "force", false, "do not ask, even if the host is online")
	return cmd
}

var hostStates = map[api.HostState]string{
	api.HostOnline:  "is online",
	api.HostSilent:  "does not answer where the backup says it is",
	api.HostUnknown: "may be online: its rendezvous is too old to say",
}

func printBackupCheck(p *printer, c api.BackupCheck) {
	p.line("The backup is whole: session %s, with %s, last changed %s ago.", c.Session, count(c.Members, "member"), roughly(time.Since(c.Changed)))
	p.line("The machine that made it, %s, %s.", c.Host, hostStates[c.HostState])
	p.line("Nothing was changed. Restoring it would put this machine in its place, and revoke every invite (%d open in the backup).", c.OpenInvites)
}

func (a *app) confirmTakeOver(ctx context.Context, c api.BackupCheck) error {
	if c.HostState == api.HostSilent {
		return nil
	}
	a.stderr.line("The machine that made the backup, %s, %s. Restoring here makes it step down, and revokes every invite.", c.Host, hostStates[c.HostState])
	fmt.Fprint(a.stderr.w, "Put this machine in its place? [y/N] ")
	if yes, err := a.confirmed(ctx); yes || err != nil {
		return err
	}
	return errors.New("nothing was changed; `tunneld restore --check` tries a backup without taking the session over")
}

// readBackup checks the file, so that no daemon is started for a bad one.
func readBackup(ctx context.Context, path string, p *passphrase) (b store.Backup, data []byte, err error) {
	if data, err = p.open(ctx, path, api.MaxBackup); errors.Is(err, errTooLarge) {
		return b, nil, fmt.Errorf("%s has more than %d MiB, which no backup has", path, api.MaxBackup>>20)
	} else if err != nil {
		return b, nil, err
	}
	if b, err = store.ParseBackup(data); err != nil {
		return b, nil, fmt.Errorf("%s: %w", path, err)
	}
	return b, data, nil
}
