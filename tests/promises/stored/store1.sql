BEGIN TRANSACTION;
CREATE TABLE camera_settings (
	name TEXT NOT NULL, 
	settings TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "camera_settings" VALUES('door','{"settings":{"lines":{"line":[96,0,96,128]},"zones":{"queue":[0,0,96,0,96,128]}},"url":"/dev/video99","listed":null}');
CREATE TABLE cameras (
	name TEXT NOT NULL, 
	summary TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "cameras" VALUES('door','{"crossings":{"line":{"person":{"in":1,"out":0},"dog":{"in":0,"out":1}}},"inside":{"queue":{}},"next_id":3,"alerted":{"crowd":1772452840.0},"state":"down","seen":1772452900.0,"host":null}');
CREATE TABLE cursors (
	receiver TEXT NOT NULL, 
	event BIGINT NOT NULL, 
	unfinished TEXT NOT NULL, 
	PRIMARY KEY (receiver)
);
INSERT INTO "cursors" VALUES('webhook:example',4,'[]');
CREATE TABLE event_hours (
	start INTEGER NOT NULL, 
	first_id BIGINT NOT NULL, 
	last_id BIGINT NOT NULL, 
	PRIMARY KEY (start)
);
INSERT INTO "event_hours" VALUES(1772452800,1,7);
CREATE TABLE events (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	camera TEXT NOT NULL, 
	kind TEXT NOT NULL, 
	details TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES(1,1772452820.0,'door','up','{}');
INSERT INTO "events" VALUES(2,1772452820.0,'door','enter','{"name":"queue","direction":"in","track_id":1,"label":"person"}');
INSERT INTO "events" VALUES(3,1772452820.0,'door','cross','{"name":"line","direction":"in","track_id":1,"label":"person"}');
INSERT INTO "events" VALUES(4,1772452840.0,'door','cross','{"name":"line","direction":"out","track_id":2,"label":"dog"}');
INSERT INTO "events" VALUES(5,1772452840.0,'door','alert','{"name":"crowd","rule":{"zone":"queue","more_than":0},"inside":1,"picture":"/events/5/picture"}');
INSERT INTO "events" VALUES(6,1772452880.0,'door','exit','{"name":"queue","direction":"out","track_id":1,"label":"person","seconds":60}');
INSERT INTO "events" VALUES(7,1772452900.0,'door','down','{"error":"stopped"}');
CREATE TABLE last_event (
	id BIGINT NOT NULL
);
INSERT INTO "last_event" VALUES(7);
CREATE TABLE leases (
	name TEXT NOT NULL, 
	holder TEXT NOT NULL, 
	successor TEXT, 
	PRIMARY KEY (name)
);
CREATE TABLE pictures (
	event INTEGER NOT NULL, 
	jpeg BLOB NOT NULL, 
	PRIMARY KEY (event)
);
INSERT INTO "pictures" VALUES(5,X'612070696374757265');
CREATE TABLE servers (
	name TEXT NOT NULL, 
	started DOUBLE NOT NULL, 
	heartbeat DOUBLE NOT NULL, 
	stored TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE totals (
	camera TEXT NOT NULL, 
	seconds INTEGER NOT NULL, 
	start BIGINT NOT NULL, 
	counts TEXT NOT NULL, 
	PRIMARY KEY (camera, seconds, start)
)
 WITHOUT ROWID

;
INSERT INTO "totals" VALUES('door',60,1772452800,'[40.0,{"line":{"person":[1,0],"dog":[0,1]}},{"queue":[1,40.0,0,0,1,0]},{"queue":{"person":[1,40.0,0,0,1,0]}},{"queue":40.0}]');
INSERT INTO "totals" VALUES('door',60,1772452860,'[40.0,{"line":{}},{"queue":[0,20.0,1,60,1,60]},{"queue":{"person":[0,20.0,1,60,1,60]}},{"queue":40.0}]');
INSERT INTO "totals" VALUES('door',900,1772452800,'[80.0,{"line":{"person":[1,0],"dog":[0,1]}},{"queue":[1,60.0,1,60,1,60]},{"queue":{"person":[1,60.0,1,60,1,60]}},{"queue":80.0}]');
CREATE TABLE yoloserve_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT yoloserve_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "yoloserve_version" VALUES('1');
CREATE INDEX events_by_camera ON events (camera, kind, id);
CREATE INDEX events_by_kind ON events (kind, id);
COMMIT;
