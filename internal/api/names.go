package api

// TopicNames is the topic of findings on members' names and other lookups.
const TopicNames Topic = "names"
