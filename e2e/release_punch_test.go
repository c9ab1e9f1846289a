//go:build linux

package e2e

import (
	"testing"

	"tunneld/internal/testing/lab"
)

func TestReleasePunchesThroughHardNATs(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		l := newLab(t)
		session := l.Host("server", lab.Public).Boot().HostSession()
		join := func(age string, release lab.Release, kind lab.Kind) *lab.Node {
			return session.Join(l.Host(age+"-"+string(kind), kind).Running(release))
		}
		for _, kinds := range [][2]lab.Kind{
			{lab.Leaky, lab.Random},
			{lab.Random, lab.Home},
			{lab.Sequential, lab.Sequential},
		} {
			join("old", old, kinds[0]).AwaitDirect(join("new", lab.Today, kinds[1]))
		}
	})
}
