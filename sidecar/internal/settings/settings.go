// Package settings keeps one set of rules for a whole deployment.
//
// Some flags decide what becomes of a message, so instances that went by different values would treat a
// message by its partition. These settings are therefore stored in the control bucket, and every instance
// goes by the stored values. An instance's own flags replace them once no live instance has other flags.
// So a flag can still be changed one instance at a time: the change takes effect with the last restart.
package settings

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Values are the settings that decide outcomes. They must not be modified once they are shared.
type Values struct {
	AllowTargets []string      `json:"allow_targets"`
	RetryFor     time.Duration `json:"retry_for"`
	History      time.Duration `json:"history"`
	IndexLimit   int64         `json:"index_limit"`
}

// flags returns each setting as it is written on a command line. Equal settings give equal texts.
func (v *Values) flags() []string {
	targets := "no --allow-targets"
	if len(v.AllowTargets) > 0 {
		targets = fmt.Sprintf("--allow-targets %q", strings.Join(slices.Sorted(slices.Values(v.AllowTargets)), ","))
	}
	return []string{
		targets,
		fmt.Sprint("--retry-for ", v.RetryFor),
		fmt.Sprint("--history ", v.History),
		fmt.Sprint("--index-limit ", v.IndexLimit),
	}
}

// digest returns a short text that is the same for equal settings.
func (v *Values) digest() string {
	sum := sha256.Sum256([]byte(strings.Join(v.flags(), "\n")))
	return hex.EncodeToString(sum[:8])
}

// differencesFrom returns those of v's flags that another set of values does not have.
func (v *Values) differencesFrom(other *Values) string {
	shared := other.flags()
	return strings.Join(slices.DeleteFunc(v.flags(), func(flag string) bool { return slices.Contains(shared, flag) }), ", ")
}

func (v *Values) valid() bool { return v.RetryFor > 0 && v.History > 0 && v.IndexLimit > 0 }
