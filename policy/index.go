package policy

// A ruleSet has a bit for each rule.
type ruleSet [(maxRules + 63) / 64]uint64

// A chunk is a word of a ruleSet that is not zero.
type chunk struct {
	position int
	bits     uint64
}

func (s *ruleSet) add(chunks []chunk) {
	for _, c := range chunks {
		s[c.position] |= c.bits
	}
}

// An index has the set of rules in which each selector stands.
type index map[selector][]chunk

// add takes rules in rising order.
func (ix index) add(s selector, rule int) {
	chunks := ix[s]
	if len(chunks) == 0 || chunks[len(chunks)-1].position != rule/64 {
		chunks = append(chunks, chunk{position: rule / 64})
	}
	chunks[len(chunks)-1].bits |= 1 << (rule % 64)
	ix[s] = chunks
}
