package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// reconfigure posts to /reconfigure/INDEX at the HTTP address that the process has logged. It
// returns the status and the body.
func reconfigure(t *testing.T, p *rig.Process, index string, headers ...string) string {
	t.Helper()
	root, _, _ := strings.Cut(strings.TrimPrefix(urlIn(p, "url=http://"), "http://"), "/")
	return call(t, http.MethodPost, "http://"+root+"/reconfigure/"+index, headers...)
}

func TestARestartDoesNotUndoAScaling(t *testing.T) {
	r := bare(t)
	flags := []string{"--partitions", "6", "--instance-count", "3", "--instance-index"}
	both := r.Serve(append(flags, "0, 1")...)
	last := r.Serve(append(flags, "2")...)
	r.AwaitPartitionCounts(4, 2)
	rig.Contains(t, r.CLI(0, "assign", "scale", "2", "--dry-run"), "A dry run: 2 partitions would move")
	rig.Equal(t, "the count after a dry run", r.AwaitPartitionCounts(4, 2).Count, 3)
	rig.Contains(t, r.CLI(0, "assign", "scale", "2"), "2 partitions moved", "index 2 is not below the stored count of 2")
	terminate(t, both, last)
	rig.Contains(t, r.CLI(0, "assign", "show"), "No instance is running")

	// An instance that stands by takes the partitions while it is the only one, so that messages
	// keep flowing.
	last = r.Serve(append(flags, "2")...)
	rig.Contains(t, last.AwaitLog("standing by"), "assign scale 3")
	r.AwaitPartitionCounts(6)
	r.Serve(append(flags, "0-1")...)
	rig.Equal(t, "the count", r.AwaitPartitionCounts(6, 0).Count, 2)
	r.CLI(0, "assign", "scale", " Auto ")
	r.AwaitPartitionCounts(4, 2)
}

func TestReconfigureAnswersWhenTheMoveIsDone(t *testing.T) {
	r := bare(t)
	rig.Contains(t, r.CLI(1, "assign", "show"), "no sidecar has run yet")
	flags := []string{"--partitions", "6", "--instance-count", "3", "--instance-index"}
	p := r.Serve(append(flags, "0")...)
	r.Serve(append(flags, "1,2")...)
	before := r.AwaitPartitionCounts(2, 4)
	for index, says := range map[string]string{
		"3":                `400 {"code":"out_of_range"`,
		"-1":               "400 ",
		"two":              "400 ",
		"1":                `409 {"code":"index_held"`,
		"1?swap=false":     "409 ",
		"1?swpa=true":      "400 ",
		"0":                `"given_up":[],"gained":[]`,
		"1?swap&dry_run=1": `"given_up":[0,3],"gained":[1,4]`,
	} {
		rig.Contains(t, reconfigure(t, p, index), says)
	}
	rig.Contains(t, reconfigure(t, p, "1?swap=true", "Sec-Fetch-Site:cross-site"), "403 ")
	rig.Contains(t, fetch(t, strings.Replace(urlIn(p, "health checks"), "readyz", "reconfigure/1", 1)), "405 ")
	rig.Contains(t, r.CLI(1, "assign", "set", "0", "1"), "holds index 1", "--swap")
	rig.Contains(t, r.CLI(1, "assign", "set", "nobody", "1"), "names no running instance", before.Instances[0].ID)
	rig.Contains(t, r.CLI(1, "assign", "scale", "7"), "use 1 to 6")
	rig.Equal(t, "the version after refusals", r.AwaitPartitionCounts(2, 4).Version, before.Version)

	owners := r.Status().Partitions
	rig.Contains(t, reconfigure(t, p, "1?swap=true"), "200 ", `"given_up":[0,3],"gained":[1,4]`)
	status := r.Status()
	id := before.Instances[0].ID
	for partition, claims := range []uint64{1, 1, 0, 1, 1, 0} {
		rig.Equal(t, "whether the instance owns the partition at once", status.Partitions[partition].Owner == id, partition%3 == 1)
		rig.Equal(t, "claims", status.Partitions[partition].Epoch-owners[partition].Epoch, claims)
	}
	r.CLI(0, "assign", "set", strings.ToUpper(id), "2", "--swap")
	rig.Equal(t, "indexes", fmt.Sprint(r.AwaitPartitionCounts(4, 2).Instances[0].Indexes), "[0 1]")
}

func TestConcurrentChangesHaveOneOrderAndNoneIsLostSilently(t *testing.T) {
	r := bare(t)
	for range 2 {
		r.Sidecar(sidecar.Config{Partitions: 12})
	}
	type change struct {
		Version     uint64
		CountBefore int `json:"count_before"`
		Count       int
		replaced    bool
	}
	changes := make([]change, 8)
	var operators errgroup.Group
	for i := range changes {
		cmd := rig.Command(t, []string{"NATS_URL=" + r.URL}, "assign", "scale", strconv.Itoa(3+i), "--json")
		operators.Go(func() error {
			out, err := cmd.Output()
			if err == nil {
				return json.Unmarshal(out, &changes[i])
			}
			changes[i] = change{Count: 3 + i, replaced: true}
			var failure api.Error
			if err := json.Unmarshal(out, &failure); err != nil {
				return err
			}
			_, err = fmt.Sscanf(failure.Text, "the change was stored as version %d, but version", &changes[i].Version)
			return err
		})
	}
	rig.Must(0, operators.Wait())(t)
	slices.SortFunc(changes, func(a, b change) int { return int(a.Version) - int(b.Version) })
	for i := 1; i < len(changes); i++ {
		rig.Equal(t, "version", changes[i].Version, changes[i-1].Version+1)
		if !changes[i].replaced {
			rig.Equal(t, "the count before the change", changes[i].CountBefore, changes[i-1].Count)
		}
	}
	last := changes[len(changes)-1]
	stored := rig.Must(r.Fleet("").Read(r.Ctx()))(t)
	rig.Equal(t, "whether the last change is the stored one", last.Count == stored.Count && !last.replaced, true)

	// Two instances ask for one vacant index.
	var won atomic.Int64
	for _, id := range stored.MemberIDs() {
		operators.Go(func() error {
			if _, err := r.Fleet("").Apply(t.Context(), assignment.Move{Instance: id, Indexes: []int{2}}); err == nil {
				won.Add(1)
			} else if !strings.Contains(err.Error(), "holds index 2") {
				return err
			}
			return nil
		})
	}
	rig.Must(0, operators.Wait())(t)
	rig.Equal(t, "winners", won.Load(), 1)
}

func TestAnAssignmentOfANewerFormatIsRefusedByNameAndLeftUntouched(t *testing.T) {
	r, first := running(t)
	first.Stop()
	const key = "$KV.DELAYER_CONTROL.assignment"
	for value, says := range map[string]string{
		`{"format":3,"count":"new"}`: "has format 3",
		`{"format":1,"count":3}`:     "cannot be read",
	} {
		stored := rig.Must(r.JS.Publish(r.Ctx(), key, []byte(value)))(t)
		rig.Contains(t, failureOf(r, sidecar.Config{}), key, says)
		rig.Contains(t, r.CLI(1, "assign", "scale", "2"), says)
		rig.Equal(t, "the key's revision", r.Last("KV_DELAYER_CONTROL", key).Sequence, stored.Sequence)
	}
}
