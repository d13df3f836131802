package relay

// Break makes the client's next transaction panic.
func (c *Client) Break() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.profile = nil
}
