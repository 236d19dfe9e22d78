//! Reads PostgreSQL: the replication stream and the initial copy.
