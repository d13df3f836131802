package relay

import (
	"log/slog"

	"pgtandem/conf"
	"pgtandem/pipeline"
	"pgtandem/router/classify"
)

// Env is what all clients and servers of a process share.
type Env struct {
	Config     func() *conf.Config // returns the one in force
	Classifier *classify.Classifier
	Intake     pipeline.Intake
	Tasks      *pipeline.Tasks
	Log        *slog.Logger
	Stats      *Stats
}
