package frontpool

import "github.com/VictoriaMetrics/metrics"

type stats struct {
	// Logins by result.
	ok, denied, full, timedOut, refused, abandoned *metrics.Counter

	cancels, forwardedCancels, unknownCancels *metrics.Counter
	peerErrors, acceptErrors, panics          *metrics.Counter
	handedOver, adopted, failedMoves          *metrics.Counter
}

func newStats(set *metrics.Set, r *roster) stats {
	if set == nil {
		set = metrics.NewSet()
	}
	set.GetOrCreateGauge("pgtandem_clients_connected", func() float64 {
		clients, _ := r.count()
		return float64(clients)
	})
	set.GetOrCreateGauge("pgtandem_logins_pending", func() float64 {
		_, logins := r.count()
		return float64(logins)
	})
	return stats{
		ok:               set.GetOrCreateCounter(`pgtandem_logins_total{result="ok"}`),
		denied:           set.GetOrCreateCounter(`pgtandem_logins_total{result="auth_failed"}`),
		full:             set.GetOrCreateCounter(`pgtandem_logins_total{result="too_many_clients"}`),
		timedOut:         set.GetOrCreateCounter(`pgtandem_logins_total{result="timeout"}`),
		refused:          set.GetOrCreateCounter(`pgtandem_logins_total{result="refused"}`),
		abandoned:        set.GetOrCreateCounter(`pgtandem_logins_total{result="abandoned"}`),
		cancels:          set.GetOrCreateCounter(`pgtandem_cancel_requests_total{result="delivered"}`),
		unknownCancels:   set.GetOrCreateCounter(`pgtandem_cancel_requests_total{result="unknown_key"}`),
		forwardedCancels: set.GetOrCreateCounter(`pgtandem_cancel_requests_total{result="forwarded"}`),
		peerErrors:       set.GetOrCreateCounter("pgtandem_cancel_forward_errors_total"),
		handedOver:       set.GetOrCreateCounter(`pgtandem_client_moves_total{result="handed_over"}`),
		adopted:          set.GetOrCreateCounter(`pgtandem_client_moves_total{result="taken_over"}`),
		failedMoves:      set.GetOrCreateCounter(`pgtandem_client_moves_total{result="failed"}`),
		acceptErrors:     set.GetOrCreateCounter("pgtandem_accept_errors_total"),
		panics:           set.GetOrCreateCounter("pgtandem_client_panics_total"),
	}
}

// failure returns the counter of logins that ended with an SQLSTATE.
func (s *stats) failure(code string) *metrics.Counter {
	switch code {
	case "28000", "28P01":
		return s.denied
	case "53300":
		return s.full
	case "57014":
		return s.timedOut
	}
	return s.refused
}
