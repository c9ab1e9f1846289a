package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/store"
)

func (a *app) backupCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the host's key and roster to a file",
		Long: `Save all that "tunneld restore" needs to make another machine the host. The file
holds the session's key, unencrypted: whoever has it controls the session.`,
		Example: "  sudo tunneld backup session.backup",
		Args:    takes("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			path := args[0]
			backup, err := api.GetBackup.Call(cmd.Context(), a.client(), api.None{})
			if err != nil {
				return err
			}
			if err := saveSecret(path, backup.Data, force); err != nil {
				return err
			}
			backup.Data = nil
			return report(a, backup, func(p *printer, b api.Backup) {
				p.line("Saved the session and its %s to %s. Keep the file secret: it holds the host's key.", count(b.Members, "member"), path)
			})
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "replace FILE if it exists")
	return cmd
}

// saveSecret writes a file of mode 0600, whole or not at all.
func saveSecret(path string, data []byte, replace bool) error {
	switch old, err := os.Lstat(path); {
	case err == nil && !old.Mode().IsRegular():
		return fmt.Errorf("%s is not a plain file; give the name of a new one", path)
	case err == nil && !replace:
		return fmt.Errorf("%s exists; choose another name, or replace it with --force", path)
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
	return os.Rename(f.Name(), path)
}

func (a *app) restoreCommand() *cobra.Command {
	var req api.RestoreRequest
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Become a session's host, from a backup",
		Long: `Make this machine, which must be in no session, the host that "tunneld backup"
saved, and bring it up. If no daemon is running, one is started. Stop the old
host first.

The backup may be old: the host catches up from its members and servers, and no
removal is undone. Every earlier invite is revoked. Names that the old host gave
to --advertise are kept, and bare addresses are not.`,
		Example: `  sudo tunneld restore session.backup
  sudo tunneld restore session.backup --advertise vpn.example.com`,
		Args:    takes("FILE"),
		PreRunE: func(*cobra.Command, []string) error { return checkHosts(req.Advertise) },
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if req.Data, err = readBackup(args[0]); err != nil {
				return err
			}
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
	cmd.Flags().StringSliceVar(&req.Advertise, "advertise", nil, "`host` name or address by which others reach this machine; may be repeated")
	return cmd
}

// readBackup checks the file, so that no daemon is started for a bad one.
func readBackup(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, api.MaxBackup+1))
	if err != nil {
		return nil, err
	}
	if len(data) > api.MaxBackup {
		return nil, fmt.Errorf("%s has more than %d MiB, which no backup has", path, api.MaxBackup>>20)
	}
	if _, err := store.ParseBackup(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}
