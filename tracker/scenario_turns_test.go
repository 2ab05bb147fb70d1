package tracker

import (
	"github.com/nats-delayer/delayer/internal/private"
	"github.com/nats-delayer/delayer/internal/wire/model"
)

// These are the commands of the scenarios about rate limits. All keys belong to one limit, whose burst is 5.

func (s *scenario) offer(c command) {
	for _, word := range c.words() {
		if word == "all" {
			s.tracker.OfferAll(private.Key{})
		} else {
			s.tracker.Offer(private.Key{}, c.number(word))
		}
	}
	s.due(c)
}

func (s *scenario) spent() {
	for _, of := range s.tracker.Spent() {
		for _, key := range of.Keys {
			s.printf("key %d until %s", key.Key, sinceOrigin(key.Until))
		}
	}
	if s.output.Len() == 0 {
		s.printf("nothing")
	}
}

func parseSpend(c command, key uint64, words []string) model.Spend {
	spend := model.Spend{Rate: model.Rate{Interval: c.duration(words[0]), Burst: 5}, Key: key}
	for _, seq := range words[1:] {
		spend.Seqs = append(spend.Seqs, c.number(seq))
	}
	return spend
}
