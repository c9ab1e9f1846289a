//go:build manual

package main

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// main, under the tag "manual", describes the commands and runs none. The tag
// keeps a Markdown renderer out of the daemon.
func main() {
	root := new(app).rootCommand()
	root.DisableAutoGenTag = true
	root.InitDefaultCompletionCmd()

	var err error
	switch args := os.Args[1:]; {
	case len(args) == 2 && args[0] == "reference":
		err = os.WriteFile(args[1], []byte(reference(root)), 0o644)
	case len(args) == 2 && args[0] == "pages":
		err = writePages(root, args[1])
	default:
		err = errors.New("usage: go run -tags manual ./cmd/tunneld {reference FILE | pages FOLDER}")
	}
	if err != nil {
		log.Fatal(err)
	}
}

// writePages writes man pages and shell completions.
func writePages(root *cobra.Command, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return errors.Join(
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "tunneld", Manual: "tunneld manual"}, dir),
		root.GenBashCompletionFileV2(filepath.Join(dir, "bash"), true),
		root.GenZshCompletionFile(filepath.Join(dir, "zsh")),
		root.GenFishCompletionFile(filepath.Join(dir, "fish"), true),
	)
}

// reference returns one Markdown page for all commands, with the global flags given once.
func reference(root *cobra.Command) string {
	var page strings.Builder
	page.WriteString("<!-- Generated from the commands' help by `make generate`. DO NOT EDIT. -->\n\n# Commands\n\n")
	page.WriteString("| command | does |\n| --- | --- |\n")
	commands := descendants(root)
	for _, cmd := range commands {
		path := cmd.CommandPath()
		fmt.Fprintf(&page, "| [%s](#%s) | %s |\n", path, strings.ReplaceAll(path, " ", "-"), cmd.Short)
	}
	for _, cmd := range commands {
		fmt.Fprintf(&page, "\n## %s\n", cmd.CommandPath())
		// Help is laid out for a terminal, and Markdown would reflow its tables.
		fmt.Fprintf(&page, "\n```text\n%s\n\n%s\n```\n", cmd.UseLine(), strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short)))
		writeFlags(&page, cmd.NonInheritedFlags())
		if cmd.HasExample() {
			fmt.Fprintf(&page, "\n```sh\n%s\n```\n", strings.ReplaceAll(strings.TrimSpace(cmd.Example), "\n  ", "\n"))
		}
	}
	return page.String()
}

// descendants lists cmd and the commands under it. Cobra's help for each shell is left out.
func descendants(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() && cmd.Name() != "completion" {
			all = append(all, descendants(sub)...)
		}
	}
	return all
}

func writeFlags(page *strings.Builder, flags *pflag.FlagSet) {
	if flags.HasAvailableFlags() {
		fmt.Fprintf(page, "\n```text\n%s```\n", flags.FlagUsagesWrapped(100))
	}
}
