DROP TABLE IF EXISTS {{.Tasks}}, {{.Parts}}, {{.Nodes}}, {{.Versions}};
