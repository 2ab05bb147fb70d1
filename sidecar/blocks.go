package sidecar

import "github.com/nats-delayer/delayer/tracker"

// suspect is a message that a block may be in place for, which the mirror had no room to hold.
type suspect struct {
	plan *plan
	keys []string
}

// passBarrier checks the prepared runs against the blocks, as of a barrier that follows them.
func (d *dispatcher) passBarrier() {
	if d.draining || d.atBarrier || len(d.prepared) == 0 {
		return
	}
	runs := d.prepared
	d.prepared, d.atBarrier = nil, true
	cleared := func() { d.cleared, d.atBarrier = append(d.cleared, runs...), false }
	d.bucket.Barrier(func(brokerTime int64) {
		d.mail.Put(func() {
			var suspects []suspect
			for _, r := range runs {
				r.barrier, suspects = d.clock.warp.Shift(brokerTime), d.checkBlocks(r, suspects)
			}
			if suspects == nil {
				cleared()
				return
			}
			d.helpers.Go(func() {
				if d.confirm(suspects, brokerTime) == nil {
					d.mail.Put(cleared)
				}
			})
		})
	})
}

func (d *dispatcher) checkBlocks(r *run, suspects []suspect) []suspect {
	for i := range r.Messages {
		m := &r.Messages[i]
		// What may have been sent is past stopping.
		if m.State != tracker.Pending || m.MaybeSent {
			continue
		}
		blocked, unsure := d.bucket.Blocked(m.Subject, m.ID, m.Seq, m.Tags)
		if m.Series != nil && !blocked {
			var more []string
			blocked, more = d.bucket.Blocked(m.Subject, m.RunID(), m.Seq, nil)
			unsure = append(unsure, more...)
		}
		if blocked {
			r.plans[i].block()
		} else if unsure != nil {
			suspects = append(suspects, suspect{&r.plans[i], unsure})
		}
	}
	return suspects
}

func (p *plan) block() { *p = plan{verdict: tracker.Block} }

func (d *dispatcher) confirm(suspects []suspect, brokerTime int64) (err error) {
	inPlace := map[string]bool{}
	for _, s := range suspects {
		for _, key := range s.keys {
			if _, asked := inPlace[key]; !asked {
				if inPlace[key], err = d.bucket.Confirm(d.ctx, key, brokerTime); err != nil {
					return err
				}
			}
			if inPlace[key] {
				s.plan.block()
			}
		}
	}
	return nil
}
