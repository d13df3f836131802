package appliance

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"pgtandem/conf"
	"pgtandem/pipeline/fleet"
)

// Reload switches to what Options.Load returns, and touches only what differs.
// After an error it touches nothing. It returns the keys that keep their old values
// until a restart, and logs the outcome.
func (a *Appliance) Reload() (needRestart []string, err error) {
	if needRestart, err = a.reload(); err == nil {
		ctx, stop := context.WithTimeout(context.Background(), 5*time.Second)
		defer stop()
		reloadTopic.Ask(ctx, a.fleet, fleet.Siblings, true) // each logs its own outcome
	}
	return needRestart, err
}

// reloadTopic reaches the processes that linger, to which nobody sends signals any more.
var reloadTopic = fleet.Topic[bool, bool]("reload")

// Lingers reports whether a drain has come to wait for clients to leave by themselves.
func (a *Appliance) Lingers() bool { return a.lingering.Load() }

func (a *Appliance) followReload(context.Context, bool) bool {
	if a.lingering.Load() {
		_, _ = a.reload() // it logs the outcome
	}
	return true
}

func (a *Appliance) reload() (needRestart []string, err error) {
	if a.load == nil {
		return nil, errors.New("the configuration did not come from files")
	}
	a.reloading.Lock()
	defer a.reloading.Unlock()
	cfg, err := a.load()
	if err == nil {
		cfg, needRestart = keepFixed(a.config.Load(), cfg)
		err = a.apply(cfg)
	}
	if err != nil {
		a.reloadsRefused.Inc()
		for mistake := range strings.Lines(err.Error()) {
			a.log.Error("reload failed; the running configuration stays in force", "error", strings.TrimSpace(mistake))
		}
		return nil, err
	}
	a.reloaded.Inc()
	if len(needRestart) > 0 {
		a.log.Warn("some changes need a restart", "keys", strings.Join(needRestart, ", "))
	}
	a.log.Info("reloaded the configuration")
	return needRestart, nil
}

func (a *Appliance) apply(cfg *conf.Config) error {
	if a.closing.Load() {
		return errClosing
	}
	// Only the front can refuse, so it goes first.
	if err := a.front.Reload(cfg); err != nil {
		return err
	}
	a.config.Store(cfg)
	a.back.Reload(cfg)
	a.console.Reload(cfg)
	if a.level != nil {
		a.level.Set(cfg.Log.Level)
	}
	logWarnings(cfg, a.log)
	return nil
}

// keepFixed returns a copy of wanted in which the keys that only a restart
// changes have their values from old, and names those that differed.
func keepFixed(old, wanted *conf.Config) (next *conf.Config, kept []string) {
	next = new(*wanted)
	keep(&kept, "front.listen", &next.Front.Listen, old.Front.Listen)
	keep(&kept, "admin.listen", &next.Admin.Listen, old.Admin.Listen)
	keep(&kept, "router.workers", &next.Router.Workers, old.Router.Workers)
	keep(&kept, "router.memory_limit", &next.Router.MemoryLimit, old.Router.MemoryLimit)
	keep(&kept, "router.shape_cache_size", &next.Router.ShapeCacheSize, old.Router.ShapeCacheSize)
	keep(&kept, "log.format", &next.Log.JSON, old.Log.JSON)
	next.Databases = maps.Clone(wanted.Databases)
	for _, name := range slices.Sorted(maps.Keys(wanted.Databases)) {
		if was := old.Database(name); was != nil {
			db := new(*wanted.Databases[name])
			keep(&kept, fmt.Sprintf("database.%s.catalog_refresh", name), &db.CatalogRefresh, was.CatalogRefresh)
			keep(&kept, fmt.Sprintf("database.%s.session_functions", name), &db.SessionFunctions, was.SessionFunctions)
			keep(&kept, fmt.Sprintf("database.%s.harmless_functions", name), &db.HarmlessFunctions, was.HarmlessFunctions)
			next.Databases[name] = db
		}
	}
	return next, kept
}

func keep[T any](kept *[]string, key string, value *T, old T) {
	if !reflect.DeepEqual(*value, old) {
		*kept, *value = append(*kept, key), old
	}
}
