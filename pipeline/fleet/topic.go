package fleet

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
)

// A Topic is a kind of question Q, with answers A. Both travel as gob, which lets versions add fields.
type Topic[Q, A any] string

// A Scope says whom to ask.
type Scope uint8

// The scopes.
const (
	Siblings Scope = iota
	Everyone
)

// An Answer is what one process has said, or else why it has not.
type Answer[A any] struct {
	Member string // its name, or its address if it has not told that
	Value  A
	Err    error
}

type handler func(ctx context.Context, question []byte) (answer []byte, err error)

// A request is a question as it travels.
type request struct {
	ID    uint64
	Topic string
	Body  []byte
}

// A reply is an Answer as it travels.
type reply struct {
	Member, Failure string
	Body            []byte
	Repeat          bool // the member has had the question by another way
	Old             bool // the failure is ErrOldSibling
}

// Handle has answer take the questions of the other processes. Its context ends if the asker leaves.
func (t Topic[Q, A]) Handle(f *Fleet, answer func(context.Context, Q) A) {
	f.handlers[string(t)] = func(ctx context.Context, body []byte) ([]byte, error) {
		var question Q
		if err := gob.NewDecoder(bytes.NewReader(body)).Decode(&question); err != nil {
			return nil, err
		}
		return encode(answer(ctx, question))
	}
}

// Ask puts a question to all the other processes at once, and returns their answers by name. It waits for
// them until ctx ends, but only briefly for one that does not even take the question.
func (t Topic[Q, A]) Ask(ctx context.Context, f *Fleet, scope Scope, question Q) (answers []Answer[A]) {
	if !f.HasOthers() {
		return nil
	}
	body, err := encode(question)
	if err != nil {
		return []Answer[A]{{Member: f.name, Err: err}}
	}
	r := request{ID: rand.Uint64(), Topic: string(t), Body: body}
	f.remember(r.ID) // we may be among our own peers
	for _, got := range f.send(ctx, scope, r) {
		a := Answer[A]{Member: got.Member}
		switch {
		case got.Repeat:
			continue
		case got.Old:
			a.Err = ErrOldSibling
		case got.Failure != "":
			a.Err = errors.New(got.Failure)
		default:
			a.Err = gob.NewDecoder(bytes.NewReader(got.Body)).Decode(&a.Value)
		}
		answers = append(answers, a)
	}
	slices.SortFunc(answers, func(a, b Answer[A]) int { return strings.Compare(a.Member, b.Member) })
	return answers
}

func encode[T any](value T) ([]byte, error) {
	var out bytes.Buffer
	err := gob.NewEncoder(&out).Encode(value)
	return out.Bytes(), err
}

func (f *Fleet) send(ctx context.Context, scope Scope, r request) []reply {
	addresses := f.knownSiblings()
	siblings := len(addresses)
	if scope == Everyone {
		addresses = append(addresses, f.peers()...)
	}
	replies := make([][]reply, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() { replies[i] = f.sendTo(ctx, address, i < siblings, r) })
	}
	asking.Wait()
	reportSamePeer(addresses[siblings:], replies[siblings:])
	return slices.Concat(replies...)
}

// sendTo returns the replies from one address, or one reply that says why there are none.
// A sibling that has gone is no failure.
func (f *Fleet) sendTo(ctx context.Context, address string, sibling bool, r request) []reply {
	replies, err := f.call(ctx, address, sibling, r)
	switch {
	case err == nil, errors.Is(err, ErrNoSibling):
		return replies
	case sibling:
		return []reply{{Member: "another process beside " + f.name, Failure: err.Error(), Old: errors.Is(err, errNoGreeting)}}
	}
	return []reply{{Member: address, Failure: err.Error()}}
}

// reportSamePeer adds a failure to the replies of each address that has reached the same
// process as an earlier one. Otherwise nobody would notice that a peer was missed.
func reportSamePeer(addresses []string, replies [][]reply) {
	reachedBy := map[string]string{}
	for i, list := range replies {
		if len(list) == 0 {
			continue
		}
		member := list[len(list)-1].Member
		if other := reachedBy[member]; other != "" {
			replies[i] = append(list, reply{Member: addresses[i], Failure: "it leads to the same process as " + other})
		}
		reachedBy[member] = addresses[i]
	}
}

// answer serves a request. It passes a peer's request on to our siblings, since the peer
// cannot reach them. Our own reply is the last in the list.
func (f *Fleet) answer(ctx context.Context, r request, fromSibling bool) []reply {
	if isNew := f.remember(r.ID); !isNew {
		return []reply{{Member: f.name, Repeat: true}}
	}
	var others []reply
	var passing sync.WaitGroup
	if !fromSibling {
		passing.Go(func() { others = f.send(ctx, Siblings, r) })
	}
	own, err := reply{Member: f.name}, fmt.Errorf("its version does not know the question %q", r.Topic)
	if handle := f.handlers[r.Topic]; handle != nil {
		own.Body, err = handle(ctx, r.Body)
	}
	if err != nil {
		own.Failure = err.Error()
	}
	passing.Wait()
	return append(others, own)
}
