package place

// ownHost is mode host: each host serves on its own address, so the group has none to place.
type ownHost struct{ spread }

func (ownHost) explain(Question) string { return "serves on its own address" }
