package main

// mutant is delayer with one safeguard taken out.
type mutant struct {
	name    string
	patches []patch
	// simulation is the package whose simulation must fail on it. It is that of the whole sidecar if this is empty.
	simulation string
	// endToEnd names the tests of test/system/e2e that must each fail on it. A race that real servers
	// cannot be made to lose has none.
	endToEnd []string
}

// patch replaces a text that must be in its file exactly once. The path is from the repository's root.
type patch struct{ file, old, new string }

const dispatch = "sidecar/internal/dispatch/"

var mutants = []mutant{
	{
		// A record is stored even if another owner has written one since the last that was read.
		name: "fence",
		patches: []patch{
			{"jetstream/append.go", `natsjs.ExpectedLastSubjSeqHeader:`, `"Unfenced":`},
			{"jetstream/append.go", `natsjs.WithExpectLastSequencePerSubject(after), `, ``},
		},
		endToEnd: []string{"TestARecordThatIsWrittenAgainIsStoredOnce"},
	},
	{
		// The blocks are checked against the mirror as it is, however far that lags.
		name: "barrier",
		patches: []patch{
			{dispatch + "barrier.go", `d.shared.Bucket.Barrier(`, `func(done func(int64)) { done(d.shared.Clock.Now()) }(`},
		},
		endToEnd: []string{"TestABlockThatTheMirrorHasNotSeenYetWins"},
	},
	{
		// A barrier that has passed without the mirror is checked against the mirror all the same.
		name: "lookups",
		patches: []patch{
			{"cancel/bucket.go", `blocks.isBehind.Store(!isMirrored)`, ``},
		},
		endToEnd: []string{"TestDeliveriesResumeAndBlocksHoldBeforeTheMirrorHasLoaded"},
	},
	{
		// The messages that a record proposes are sent as soon as the record is written.
		name: "read-back",
		patches: []patch{
			{dispatch + "release.go", `d.queueReleased(batches, releasedMessages)`, ``},
			{dispatch + "release.go", `d.partition.Records.Write(record)`, `d.partition.Records.Write(record)
				for _, b := range d.batches.at(proposed) {
					unread := *b
					unread.messages = append(b.messages[:0:0], b.messages...)
					unread.bodies = append(b.bodies[:0:0], b.bodies...)
					unread.plans = append(b.plans[:0:0], b.plans...)
					var toSend []model.Message
					for i, p := range b.plans {
						if p.verdict == model.Send {
							toSend = append(toSend, b.messages[i])
						}
					}
					d.queueReleased([]*batch{&unread}, toSend)
				}`},
		},
		endToEnd: []string{
			"TestACancelWinsOverAMessageThatIsAlreadyChosen",
			"TestAnEarlierMessageOvertakesOneThatIsAlreadyChosen",
		},
	},
	{
		// A delivery has no Nats-Msg-Id.
		name: "msg-id",
		patches: []patch{
			{dispatch + "delivery.go", `d.header[header.MsgID] = d.msgID[:]`, ``},
		},
		endToEnd: []string{"TestAMessageThatIsSentAgainIsStoredOnce"},
	},
	{
		// A message that has reached its Delayer-Max-Wait is replaced like any other.
		name: "leading",
		patches: []patch{
			{"tracker/debounce.go", `hasReachedBound && leading == nil`, `false && hasReachedBound`},
		},
		endToEnd: []string{"TestAPublisherWhoNeverRestsCannotStarveADebounce"},
	},
	{
		// A partition takes a copy from a source even if it has had that sequence before.
		name: "mark",
		patches: []patch{
			{"tracker/sources.go", ` || copied.Seq <= position.Mark`, ``},
		},
		endToEnd: []string{"TestARestoredDeploymentTakesNothingOfASourceAgain"},
	},
	{
		// A message is fetched although its copy may have been accepted just before the reading's boundary.
		name: "fetch",
		patches: []patch{
			{"sidecar/internal/sourcing/gaps.go", `r.passBoundary(ctx, p)`, `true, error(nil)`},
		},
		simulation: "./sidecar/internal/sourcing",
	},
	{
		// A missing instance is taken for dead without the word of its own server.
		name: "own-server",
		patches: []patch{
			{"internal/wire/assignment/search.go", `return s, AskItsServer`, `return s, EndLease`},
		},
		endToEnd: []string{"TestARestartOfTheOnlyServerMovesNoPartition"},
	},
}
