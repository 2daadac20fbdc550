"""The RQ worker: sends captures to agents, and keeps each job leased until its result is stored."""
