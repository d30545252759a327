// Package agenttools turns MCP servers into tools for an agent. It works with
// any server, and takes care of tasks, questions, reconnects and restarts.
//
//	deployer := agenttools.New("deployer", &agenttools.HTTP{URL: url}, nil)
//	defer deployer.Close()
//
//	tools, err := deployer.Tools(ctx) // show these to the model
//	...
//	result, err := tools.Call(ctx, name, arguments) // run what it asks for
//
// A [Collection] is the tools of one [Server]. A [Registry] combines several,
// such as those that [LoadConfig] reads. The modules openaitools, anthropictools
// and einotools, beneath this package, fit [Tools] to those frameworks.
package agenttools
