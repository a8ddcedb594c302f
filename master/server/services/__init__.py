"""The master's gRPC methods. Each validates its request and passes it to the state machine."""
