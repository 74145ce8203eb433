"""AgentBench's DBBench, on SQLite with MySQL's dialect honoured."""
