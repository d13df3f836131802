package driver

import (
	"context"
	"fmt"
)

// AsTenants gives each client of a script an application_name of its own at
// login, and then a value of its own for the setting app.tenant.
func (s Script) AsTenants() Script {
	s.tenants = true
	return s
}

func tenantName(client int) string { return fmt.Sprint("tenant-", client) }

// becomeTenants checks the settings only after all clients have made theirs, by
// when a proxy that does not keep them apart has mixed them up.
func (crowd Crowd) becomeTenants(ctx context.Context) error {
	err := crowd.each(ctx, func(c *Conn) error {
		return c.ask(fmt.Sprintf("SET app.tenant = '%d'", c.client), "SET", noRow)
	})
	if err != nil {
		return err
	}
	return crowd.each(ctx, func(c *Conn) error {
		sql := "SELECT current_setting('app.tenant') WHERE current_setting('application_name') = '" + tenantName(c.client) + "'"
		return c.ask(sql, "SELECT 1", c.client)
	})
}

func (c *Conn) ask(sql, tag string, key int) error {
	c.query(sql)
	if err := c.send(); err != nil {
		return err
	}
	return c.expect(tag, key)
}
