package appliance

import (
	"errors"
	"slices"
	"testing"

	"pgtandem/cmd/tests/testkit"
	"pgtandem/conf"
)

func TestKeysThatNeedARestartKeepTheirValues(t *testing.T) {
	node := freeAddress(t)
	first := config(t, "127.0.0.1:0", "", node)
	var next *conf.Config
	a, err := Start(t.Context(), Options{Config: first, Load: func() (*conf.Config, error) { return next, nil }, Logger: quiet})
	testkit.Must(t, err)
	defer a.Close()

	next = config(t, freeAddress(t), freeAddress(t), node)
	next.Router.Workers, next.Router.ShapeCacheSize, next.Log.JSON = 1, 1, true
	db := next.Databases["app"]
	db.CatalogRefresh, db.SessionFunctions, db.PoolSize = 1, []string{"f"}, 77
	want := []string{
		"front.listen", "admin.listen", "router.workers", "router.shape_cache_size", "log.format",
		"database.app.catalog_refresh", "database.app.session_functions",
	}
	for range 2 {
		if got, err := a.Reload(); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	if size := a.config.Load().Databases["app"].PoolSize; size != 77 {
		t.Errorf("pool_size is %d", size)
	}
	next = first
	if got, err := a.Reload(); err != nil || got != nil {
		t.Errorf("back to the start: %q, %v", got, err)
	}
	a.Close()
	if _, err := a.Reload(); !errors.Is(err, errClosing) {
		t.Errorf("after Close: %v", err)
	}
}
