"""The gateway: a cluster client that serves web pages and WebHDFS on the loopback interface."""
