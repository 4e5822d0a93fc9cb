"""An episode as chat messages, and a reply as steps."""
