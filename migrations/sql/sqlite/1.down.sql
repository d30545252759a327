DROP TABLE {{.Versions}};
DROP TABLE {{.Nodes}};
DROP TABLE {{.Parts}};
DROP TABLE {{.Tasks}};
