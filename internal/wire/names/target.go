package names

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/nats-delayer/delayer/internal/wire/problem"
)

// MaxTargetBytes is the length limit of a target. It keeps every subject and key that contains a
// target within the server's max_control_line. A longer line would make the server close the
// sidecar's connection.
const MaxTargetBytes = 512

const kvRoot = "$KV."

// CheckSubject refuses a target that is too long, or is not a valid literal subject.
func CheckSubject(target string) *problem.Error {
	switch {
	case len(target) > MaxTargetBytes:
		return problem.Refuse(problem.BadTarget, problem.TargetTooLong, target, strconv.Itoa(len(target)))
	case !IsLiteral(target) || !utf8.ValidString(target):
		return problem.Refuse(problem.BadTarget, problem.TargetNotLiteral, target)
	}
	return nil
}

// CheckTarget refuses a target that no sidecar delivers to, whatever its flags are.
func (d Deployment) CheckTarget(target string) *problem.Error {
	if err := CheckSubject(target); err != nil {
		return err
	}
	switch {
	case isUnder(target, d.Prefix):
		return problem.Refuse(problem.BadTarget, problem.TargetHasPrefix, target, d.Prefix)
	case isUnder(target, d.apiRoot), isUnder(target, d.deadRoot), d.isOwnKey(target):
		return problem.Refuse(problem.BadTarget, problem.TargetIsOwn, target)
	case isSystem(target) && !strings.HasPrefix(target, kvRoot):
		return problem.Refuse(problem.BadTarget, problem.TargetReserved, target)
	}
	return nil
}

// CheckAllowed calls CheckTarget, and then checks the target against the patterns of
// --allow-targets. An empty list allows every target except KV keys. A KV key is allowed only by a
// pattern that names its bucket, and not by a wildcard such as ">".
func (d Deployment) CheckAllowed(target string, allow []string) *problem.Error {
	if err := d.CheckTarget(target); err != nil {
		return err
	}
	if len(allow) == 0 && !isSystem(target) {
		return nil
	}
	for _, pattern := range allow {
		if isSystem(pattern) == isSystem(target) && Match(pattern, target) {
			return nil
		}
	}
	return problem.Refuse(problem.BadTarget, problem.TargetNotAllowed, target)
}

// CheckAllowPattern checks one value of --allow-targets.
func (d Deployment) CheckAllowPattern(pattern string) error {
	if !IsPattern(pattern) {
		return fmt.Errorf("%s is not a subject pattern; write one like orders.>", problem.Quote(pattern))
	}
	if !isSystem(pattern) {
		return nil
	}
	rest, isKV := strings.CutPrefix(pattern, kvRoot)
	bucket, _, hasKey := strings.Cut(rest, ".")
	namesOneBucket := isKV && hasKey && IsLiteral(bucket)
	if !namesOneBucket || d.isOwnKey(pattern) {
		return fmt.Errorf("%s is reserved; of such subjects only $KV.<bucket>.> can be admitted, for a bucket of your own",
			problem.Quote(pattern))
	}
	return nil
}

// isOwnKey reports whether a subject is that of a key in one of the deployment's own buckets.
func (d Deployment) isOwnKey(subject string) bool {
	key, isKV := strings.CutPrefix(subject, kvRoot)
	return isKV && (isUnder(key, d.CancelBucket()) || isUnder(key, d.ControlBucket()) || isUnder(key, d.GroupsBucket()))
}
