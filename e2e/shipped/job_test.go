//go:build linux

package shipped

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

// The test plays the runner: it gives each step its variables, and runs it as an ordinary user.
func TestCIJob(t *testing.T) {
	w := newWorld(t)
	var workflow struct {
		Jobs map[string]struct {
			Steps []struct {
				Name, Run string
				Env       map[string]string
			}
		}
	}
	url, sum := w.published(built(t, "*-1.0.0-linux-"+runtime.GOARCH+".tar.gz"))
	text := strings.NewReplacer("${{ vars.TARBALL_URL }}", url, "${{ vars.TARBALL_SHA256 }}", sum,
		"${{ secrets.INVITE }}", w.staging().Invite("--ephemeral", "--uses", "1000", "--ttl", "30d"),
	).Replace(recipe(t, "github-actions.yml"))
	require.NoError(t, yaml.Unmarshal([]byte(text), &workflow))

	runner := w.atHome("runner")
	temp := filepath.Join(runner.Dir, "temp")
	paths, variables := filepath.Join(temp, "paths"), filepath.Join(temp, "variables")
	runner.Run("sh", "-ec", "mkdir temp && touch temp/paths temp/variables && chown -R nobody temp")
	job := []string{"HOME=" + temp, "RUNNER_TEMP=" + temp, "GITHUB_RUN_ID=42", "GITHUB_PATH=" + paths, "GITHUB_ENV=" + variables}

	printed := map[string]string{}
	for _, step := range workflow.Jobs["check"].Steps {
		path := strings.Join(append(strings.Fields(read(t, paths)), os.Getenv("PATH")), ":")
		runner.Env = slices.Concat(job, []string{"PATH=" + path}, strings.Fields(read(t, variables)))
		for name, value := range step.Env {
			runner.Env = append(runner.Env, name+"="+value)
		}
		printed[step.Name] = runner.Command("bash", "-ec", step.Run).AsNobody().Must()
		if step.Name == "Join" {
			w.awaitPing("ci-42")
		}
	}
	assert.Contains(t, printed["Reach a member"], filepath.Base(url))
	assert.Empty(t, w.staging().Status().Peers, "the job leaves nobody behind")
}
