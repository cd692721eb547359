package lab

import "strings"

// routedRecipes is the page whose files fit three Racks in a Dual lab.
const routedRecipes = "routed-recipes.md"

// RoutedRecipe returns the vipd file under one of its headings, with the lab's key.
func RoutedRecipe(t T, heading string) string {
	t.Helper()
	return strings.Replace(Recipe(t, routedRecipes, heading), "<output of vipd keygen>", Key, 1)
}

// RouterRecipe returns the manual's file for the router of three racks.
func RouterRecipe(t T, suite Suite) string {
	t.Helper()
	heading := map[Suite]string{BIRD: "A BIRD router", FRR: "An FRR router"}[suite]
	return RecipeIn(t, routedRecipes, heading, strings.ToLower(string(suite)))
}

// HostRecipe returns the manual's file for a routing daemon that exports vipd's routes,
// with the addresses of h and of its gateway.
func (r *Racks) HostRecipe(h *Host, suite Suite) string {
	h.lab.t.Helper()
	first := r.Hosts[0]
	// The host's address comes first, since its gateway's is a prefix of it.
	return strings.NewReplacer(
		first.Addr4().String(), h.Addr4().String(),
		r.Uplink(first).Addr4().String(), r.Uplink(h).Addr4().String(),
		r.Uplink(first).Addr6().String(), r.Uplink(h).Addr6().String(),
	).Replace(RecipeIn(h.lab.t, routedRecipes, "The host runs "+string(suite), strings.ToLower(string(suite))))
}
