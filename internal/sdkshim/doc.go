// Package sdkshim holds everything that works round the MCP Go SDK having no
// tasks: reading fields that it drops, sending messages that it does not know,
// and running a handler with no client attached. It uses the SDK's public API
// only, and can go when the SDK gains tasks; a test fails on that day.
package sdkshim
