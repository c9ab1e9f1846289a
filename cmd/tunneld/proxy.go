package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

// The proxy's password has no flag of its own, which other users would see in the list of processes.
const socksPasswordFlag, socksPasswordVariable = "socks-password-file", "TUNNELD_SOCKS_PASSWORD"

// socksPassword returns "" if none is given.
func (a *app) socksPassword(cmd *cobra.Command) (string, error) {
	file := cmd.Flags().Lookup(socksPasswordFlag)
	if !file.Changed {
		return strings.TrimSpace(a.getenv(socksPasswordVariable)), nil
	}
	password, err := a.readCredential(cmd.Context(), file.Value.String(), "proxy password")
	if err == nil && password == "" {
		err = errors.New("the proxy password's file is empty; put the password in it, or leave the flag out")
	}
	return password, err
}

// setProxy leaves no proxy open that was meant to have a password, which an older daemon ignores.
func (a *app) setProxy(cmd *cobra.Command, req api.Proxy) error {
	served, err := api.SetProxy.Call(cmd.Context(), a.client(), req)
	if err != nil || req.Password == "" || served.Protected || !served.Address.IsValid() {
		return err
	}
	_, err = api.SetProxy.Call(cmd.Context(), a.client(), api.Proxy{})
	return errors.Join(errors.New("the running daemon is too old to ask for a password, so its proxy is off; restart it"), err)
}
