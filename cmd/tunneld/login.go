package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/base/task"
)

// stepPause keeps steps that fail at once from spinning.
const stepPause = 500 * time.Millisecond

var errSignInLate = errors.New("the sign-in was not finished in time; run the command again")

func (a *app) loginCommand() *cobra.Command {
	var req api.SignInRequest
	cmd := &cobra.Command{
		Use:   "login",
		Short: "Renew this machine's sign-in",
		Long: `Sign in again, as the same person, before or after the sign-in ends. The machine
keeps its name and address. An admin must be on.

The link goes to stderr. Over SSH or with no display, it comes with a code, and
can be opened on any device.`,
		Example: "  sudo tunneld login",
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			result, err := a.signIn(cmd.Context(), req)
			if err != nil {
				return err
			}
			return report(a, result, func(p *printer, result api.SignInResult) {
				p.line("%s", describeSignIn(result))
				p.paragraph(result.Status.Notices...)
			})
		},
	}
	noBrowserFlag(cmd, &req.NoBrowser)
	return cmd
}

func noBrowserFlag(cmd *cobra.Command, noBrowser *bool) {
	cmd.Flags().BoolVar(noBrowser, "no-browser", false, "sign in by a code on another device, even if this one has a display")
}

func describeSignIn(result api.SignInResult) string {
	return fmt.Sprintf("Signed in as %s, for %s.", cmp.Or(result.User, "a person with no verified address"), roughly(time.Until(result.Expires)))
}

func (a *app) hasBrowser() bool {
	if cmp.Or(a.getenv("SSH_CONNECTION"), a.getenv("SSH_TTY")) != "" {
		return false
	}
	return runtime.GOOS == "darwin" || runtime.GOOS == "windows" || cmp.Or(a.getenv("DISPLAY"), a.getenv("WAYLAND_DISPLAY")) != ""
}

// signIn takes a person through every step.
func (a *app) signIn(ctx context.Context, req api.SignInRequest) (api.SignInResult, error) {
	redirect, err := listenForRedirect(ctx)
	if err != nil {
		return api.SignInResult{}, err
	}
	defer redirect.Close()
	req.Redirect, req.NoBrowser = redirect.url(), req.NoBrowser || !a.hasBrowser()
	result, err := api.SignIn.Call(ctx, a.client(), req)
	if err != nil || result.Prompt == nil {
		return result, err
	}
	prompt := *result.Prompt
	req.Admin, req.Attempt = prompt.Admin, prompt.Attempt
	a.stderr.line("To sign in, open:")
	a.stderr.paragraph("  " + prompt.Link)
	if prompt.Code != "" {
		redirect.Close()
		a.stderr.paragraph("The code is " + prompt.Code + ". Never confirm one that somebody sent you.")
	} else {
		if req.NoBrowser {
			a.stderr.paragraph(redirect.forwardAdvice())
		}
		if req.Code, err = redirect.await(ctx, prompt); err != nil {
			return result, err
		}
	}
	for {
		if result, err = api.SignIn.Call(ctx, a.client(), req); err != nil || result.Prompt == nil {
			return result, err
		}
		if !task.Sleep(ctx, stepPause) || time.Now().After(prompt.Expires) {
			return result, cmp.Or(ctx.Err(), errSignInLate)
		}
	}
}
