#pragma once

#include <deque>
#include <map>
#include <string>
#include <unordered_map>

#include "nnferry/passes/structure/part.h"

namespace nnferry::structure {

/// The nodes that the data flows through, as nested regions with one entry and one exit each. Left out are those that
/// only make weights, sizes, masks and positions.
Parts find_regions(Graph& graph);

/// Makes units of the layers, and blocks of the regions and of the chains that look like them.
void find_blocks(Parts& parts);

/// Makes lists of the runs in each chain. `has_sequentials` allows loose layers and activations in them.
void find_stages(Parts& parts, bool has_stem, bool has_sequentials);
/// The same for the runs of one class inside a block.
void list_runs(Parts& chain);

/// Divides a network that is no chain into a backbone, a neck and heads, and then finds the stages of each.
void find_sections(Parts& parts, bool has_sequentials);

/// Sets the `region` of each node in a part that has just the weights of one of the file's own modules.
void follow_keys(Parts& parts);

/// The words of the name that the source gives a layer, outermost scope first. Empty if it has none.
Strings source_words(const Node& node);
/// What a head's last layer predicts, by its width, by what follows it, or by the output's name. Empty if none tells.
std::string result_word(const Node& node);
/// `nearest_interp` for `pd_op.nearest_interp_v2`.
std::string operator_word(std::string_view op);
/// Whether a person may have chosen this name, as opposed to a tool.
bool is_telling(std::string_view name);

/// A module or a layer of the result.
struct Place {
  const Place* parent = nullptr;
  std::size_t depth = 0;
  std::string name;
  std::string type;       ///< Set for a class.
  bool is_again = false;  ///< It is a later call of its namesake.
};

struct Plan {
  std::deque<Place> places{1};  ///< The model is the first.
  std::unordered_map<const Node*, const Place*> of_nodes;
  std::vector<Node*> order;
  std::vector<Node*> first;  ///< To run before those, from the last on.
  std::map<std::pair<const Place*, std::string>, int> side_names;
  std::unordered_map<const Value*, std::string> tensors;  ///< What to call the constants.
};

/// Names every module, layer and loose weight.
Plan name_parts(Part& model);

}  // namespace nnferry::structure
