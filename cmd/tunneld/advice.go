package main

import (
	"regexp"
	"strings"
)

// quotedCommand matches a command that a message quotes, with the words around it
// which show that it is for someone on another machine.
var quotedCommand = regexp.MustCompile("(to run |host can [a-z ]+)?`(?:sudo )?tunneld ([a-z-]+)[^`]*`( on | there)?")

// A commandPrefix is what it takes for a quoted command to reach the same daemon as
// the command that printed it.
type commandPrefix struct {
	rootless bool // with sudo it would reach the machine's daemon, not the user's own
	instance instance
}

// advise fits the commands that text quotes to this daemon.
func (a commandPrefix) advise(text string) string {
	if a.rootless {
		text = strings.ReplaceAll(text, "`sudo tunneld ", "`tunneld ")
	}
	if a.instance == "" {
		return text
	}
	return quotedCommand.ReplaceAllStringFunc(text, func(quote string) string {
		parts := quotedCommand.FindStringSubmatch(quote)
		before, command, after := parts[1], parts[2], parts[3]
		if before != "" || after != "" || command == "send" || command == "receive" || command == "rendezvous" {
			return quote
		}
		return strings.TrimSuffix(quote, "`") + " --instance " + string(a.instance) + "`"
	})
}

// blockAdvice is for a machine with no daemon to say why it has no internet.
func (a *app) blockAdvice() []string {
	if a.blocked == nil || !a.blocked() {
		return nil
	}
	return []string{"The internet is blocked until the daemon runs, because an exit node is chosen. `sudo tunneld exit-node off` lifts the block."}
}
