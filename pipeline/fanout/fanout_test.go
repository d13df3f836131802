package fanout

import (
	"bytes"
	"slices"
	"strconv"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"pgregory.net/rapid"

	"pgtandem/pipeline/memory"
	"pgtandem/pipeline/wire"
)

func TestAQueueActsLikeAListOfItsOwn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		account, channels := memory.Divide(1<<30, 0).Notifications, rapid.SampledFrom([]string{"a", "b", "c", "d", "e"})
		latest, sent := map[string]*Notification{}, 0
		var q Queue
		var model []pgproto3.NotificationResponse
		take := func(limit int) {
			var want []byte
			for ; len(model) > 0 && len(want) < limit; model = model[1:] {
				want = wire.Append(want, &model[0])
			}
			if got := q.Take(nil, limit); !bytes.Equal(got, want) {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				for _, channel := range rapid.SliceOfN(channels, 1, 6).Draw(t, "channels") {
					sent++
					n := pgproto3.NotificationResponse{PID: 1, Channel: channel, Payload: strconv.Itoa(sent)}
					latest[channel] = New(&n, latest[channel], account)
					n.PID = rapid.Uint32Range(1, 2).Draw(t, "sender")
					q.Add(latest[channel], n.PID)
					latest[channel].Release()
					model = append(model, n)
				}
			},
			"drop": func(t *rapid.T) {
				channel := channels.Draw(t, "channel")
				q.Drop(channel)
				model = slices.DeleteFunc(model, func(n pgproto3.NotificationResponse) bool { return n.Channel == channel })
			},
			"take": func(t *rapid.T) { take(rapid.IntRange(1, 60).Draw(t, "limit")) },
		})
		if take(1 << 20); q.Size() != 0 || account.Used() != 0 {
			t.Fatalf("%d bytes are queued and %d counted", q.Size(), account.Used())
		}
	})
}
