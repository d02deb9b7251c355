//! A language model's explanations, and the tools that it shares with MCP.
