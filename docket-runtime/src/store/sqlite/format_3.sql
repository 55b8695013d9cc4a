-- Tasks also have new fields in their bodies, which an older docket would drop.
CREATE INDEX tasks_by_status ON tasks (status, id);
