package gormstore

import (
	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/mcptasks/mcptasks/internal/sqldb"
)

// Models returns the GORM models of the store's tables, for a host that prefers
// db.AutoMigrate(gormstore.Models()...) to package migrations. With a custom
// table name, migrate each model under its own: db.Table("jobs_parts").
//
// The models define the schema. Write tasks only through a [Store].
func Models() []any { return []any{&TaskModel{}, &PartModel{}, &NodeModel{}, &VersionModel{}} }

// TaskModel is a task's header and outcome. Times are Unix milliseconds.
type TaskModel struct {
	ID        binaryText  `gorm:"column:id;bytes:36;primaryKey;not null;index:,composite:owner,priority:3;index:,composite:queued,priority:4;index:,composite:finished,priority:3;index:,composite:tool,priority:4"`
	Service   binaryText  `gorm:"column:service;bytes:255;not null;index:,composite:owner,priority:2;index:,composite:expiry,priority:1;index:,composite:active,priority:2;index:,composite:leased,priority:1;index:,composite:queued,priority:1;index:,composite:event,priority:1"`
	Owner     binaryText  `gorm:"column:owner;bytes:1541;not null;index:,composite:owner,priority:1;index:,composite:queued,priority:3;index:,composite:finished,priority:4"`
	Tool      binaryText  `gorm:"column:tool;bytes:255;not null;index:,composite:tool,priority:1,where:ending <> ''"`
	DedupeKey *binaryText `gorm:"column:dedupe_key;bytes:40;index:,composite:dedupe,unique,where:dedupe_key IS NOT NULL"`
	Status    binaryText  `gorm:"column:status;bytes:32;not null"`
	Revision  int64       `gorm:"column:revision;not null"`
	Node      *binaryText `gorm:"column:node;bytes:255;index:,composite:leased,priority:2,where:node IS NOT NULL"`

	// Copies of Owner while unfinished and of Tool while queued and due. A query on
	// one of them matches one small index only, whatever the planner's statistics.
	ActiveOwner *binaryText `gorm:"column:active_owner;bytes:1541;index:,composite:active,priority:1,where:active_owner IS NOT NULL"`
	QueuedTool  *binaryText `gorm:"column:queued_tool;bytes:255;index:,composite:queued,priority:2,where:queued_tool IS NOT NULL"`

	RunAt     int64    `gorm:"column:run_at;not null"`
	CreatedAt int64    `gorm:"column:created_at;not null;autoCreateTime:false"`
	UpdatedAt int64    `gorm:"column:updated_at;not null;autoUpdateTime:false"`
	ExpiresAt int64    `gorm:"column:expires_at;not null;index:,composite:expiry,priority:2"`
	Details   jsonText `gorm:"column:details;not null"` // JSON: the fields that no query needs
	Outcome   []byte   `gorm:"column:outcome"`

	// Version 2 added the rest. AutoMigrate cannot fill a new column, so NULL has to be
	// right for every row of version 1.

	// DueAt is a copy of RunAt while the task is queued for later.
	DueAt *int64 `gorm:"column:due_at;index:,composite:due,where:due_at IS NOT NULL"`

	// FinishedAt is a copy of UpdatedAt once the task has finished. On Postgres, an index
	// on UpdatedAt itself would make each step and progress report write to every index.
	FinishedAt *int64 `gorm:"column:finished_at;index:,composite:finished,priority:2;index:,composite:tool,priority:3"`

	// EventAt is the time at which a task's undelivered
	// events are due. LimitKey is the hash of a cluster-wide limit's key, and LimitSlot
	// which of its slots the task has; the unique index gives each slot to one task.
	EventAt   *int64      `gorm:"column:event_at;index:,composite:event,priority:2,where:event_at IS NOT NULL"`
	LimitKey  *binaryText `gorm:"column:limit_key;bytes:40;index:,composite:limit,unique,priority:1,where:limit_key IS NOT NULL"`
	LimitSlot *int64      `gorm:"column:limit_slot;index:,composite:limit,unique,priority:2"`

	// Ending is a [taskstore.Ending]. A task that version 1 finished is in the index "finished"
	// too, under NULL. That index has Owner last, so that SQLite need not load others' rows.
	Ending *binaryText `gorm:"column:ending;bytes:16;index:,composite:finished,priority:1,where:active_owner IS NULL;index:,composite:tool,priority:2"`
}

// PartModel is one large piece of a task: its call, a question, an answer, a step.
// The TaskID "service", which no task can have, is reserved for what is recorded about a
// whole service, under that service's name.
type PartModel struct {
	TaskID binaryText `gorm:"column:task_id;bytes:36;primaryKey;not null"`
	Name   binaryText `gorm:"column:name;bytes:255;primaryKey;not null"`
	Data   []byte     `gorm:"column:data;not null"`
}

// NodeModel is a node's lease.
type NodeModel struct {
	ID        binaryText `gorm:"column:id;bytes:255;primaryKey;not null"`
	Service   binaryText `gorm:"column:service;bytes:255;not null"`
	Tools     jsonText   `gorm:"column:tools;not null"` // a JSON array
	RenewedAt int64      `gorm:"column:renewed_at;not null"`
	ExpiresAt int64      `gorm:"column:expires_at;not null"`
}

// VersionModel is an applied migration.
type VersionModel struct {
	Version      int64 `gorm:"column:version;primaryKey;not null;autoIncrement:false"`
	ReadableFrom int64 `gorm:"column:readable_from;not null"` // the oldest version whose code may use it
}

// TableName returns "mcp_tasks".
func (TaskModel) TableName() string { return sqldb.DefaultTable }

// TableName returns "mcp_tasks_parts".
func (PartModel) TableName() string { return sqldb.DefaultTable + sqldb.PartsSuffix }

// TableName returns "mcp_tasks_nodes".
func (NodeModel) TableName() string { return sqldb.DefaultTable + sqldb.NodesSuffix }

// TableName returns "mcp_tasks_versions".
func (VersionModel) TableName() string { return sqldb.DefaultTable + sqldb.VersionsSuffix }

// binaryText is text that compares and sorts byte for byte.
type binaryText string

// GormDBDataType gives AutoMigrate the column's type.
func (binaryText) GormDBDataType(db *gorm.DB, field *schema.Field) string {
	switch sqldb.Dialect(db.Name()) {
	case sqldb.Postgres:
		return `text COLLATE "C"`
	case sqldb.MySQL:
		return "varbinary(" + field.TagSettings["BYTES"] + ")" // even a _bin collation ignores trailing spaces
	default:
		return "text"
	}
}

// A jsonText is JSON of any length.
type jsonText string

// GormDBDataType gives AutoMigrate the column's type.
func (jsonText) GormDBDataType(db *gorm.DB, _ *schema.Field) string {
	if sqldb.Dialect(db.Name()) == sqldb.MySQL {
		return "longblob" // the database's character set may not be UTF-8
	}
	return "text"
}
