CREATE INDEX tasks_by_status ON tasks (status, id);
