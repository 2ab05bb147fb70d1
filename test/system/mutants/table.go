package main

// mutant is delayer with one safeguard taken out.
type mutant struct {
	name    string
	patches []patch
	// endToEnd names the tests of test/system/e2e that must each fail on it.
	endToEnd []string
}

// patch replaces a text that is in its file exactly once.
type patch struct{ file, old, new string }

var mutants = []mutant{
	{
		// A record is stored whichever came before it.
		name: "fence",
		patches: []patch{
			{"jetstream/append.go", `natsjs.ExpectedLastSubjSeqHeader:`, `"Unfenced":`},
			{"jetstream/append.go", `natsjs.WithExpectLastSequencePerSubject(after), `, ``},
		},
		endToEnd: []string{"TestARecordThatIsWrittenAgainIsStoredOnce"},
	},
	{
		// The blocks are checked against the mirror as it is. Only the log's time keeps a message from being early.
		name: "barrier",
		patches: []patch{
			{"sidecar/blocks.go", `d.bucket.Barrier(`, `func(done func(int64)) { done(d.clock.now()) }(`},
		},
		endToEnd: []string{"TestABlockThatTheMirrorHasNotSeenYetWins"},
	},
	{
		// What a record proposes is sent as soon as the record is written.
		name: "read-back",
		patches: []patch{
			{"sidecar/release.go", `d.queueReleased(w.runs, released)`, ``},
			{"sidecar/release.go", `d.append(record)`, `d.append(record)
				for _, r := range runs {
					unread := *r
					unread.Messages, unread.bodies, unread.plans = slices.Clone(r.Messages), slices.Clone(r.bodies), slices.Clone(r.plans)
					var proposed []tracker.Message
					for i, p := range r.plans {
						if p.verdict == tracker.Send {
							proposed = append(proposed, r.Messages[i])
						}
					}
					d.queueReleased([]*run{&unread}, proposed)
				}`},
		},
		endToEnd: []string{"TestACancelWinsOverAMessageThatIsAlreadyChosen", "TestAnEarlierMessageOvertakesOneThatIsAlreadyChosen"},
	},
	{
		// A delivery has no Nats-Msg-Id.
		name: "msg-id",
		patches: []patch{
			{"sidecar/delivery.go", `h[header.ID], h[header.Due], h[header.MsgID] = own[0:1], own[1:2], own[2:3]`, `h[header.ID], h[header.Due] = own[0:1], own[1:2]`},
		},
		endToEnd: []string{"TestAMessageThatIsSentAgainIsStoredOnce"},
	},
}
