#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "nnferry/formats/torch/write/emit/state.h"
#include "nnferry/formats/torch/write/modules/facts.h"
#include "nnferry/formats/torch/write/python/statement.h"

/// Cuts a flat `forward` into the methods of nested modules. `hierarchy.cpp` has the order of the steps.
namespace nnferry::pytorch::modules {

/// Longer paths are not taken for those of modules.
inline constexpr std::size_t kDeepest = 24;

/// A module of the result, or one of its layers and tensors.
struct Module {
  std::string name;  ///< The source's, until `attach_members` makes it the attribute's.
  Module* parent = nullptr;
  std::size_t id = 0;
  std::size_t depth = 0;
  const Member* member = nullptr;    ///< Set for a layer or a tensor.
  std::string type;                  ///< The source's name for its class, if known.
  std::string class_name;            ///< Ours, once its class is written.
  std::optional<std::size_t> index;  ///< Set if its parent holds it by a number.
  bool is_invented = false;          ///< Its name is ours, and gives way to the source's.
  bool is_list = false;              ///< It needs no class: it is a `ModuleList` or a `Sequential`.
  bool is_sequential = false;
  bool is_attached = false;
  bool has_forward = true;
  bool is_called_again = false;
  bool calls_again = false;  ///< It calls one of its modules more than once.
  std::unordered_map<std::string, Module*> by_name;

  std::vector<Module*> children;  ///< Those with names, in the order of their use.
  std::vector<Module*> items;     ///< Those with numbers. Null where the exporter dropped one.
  py::Exprs inputs;
  py::Exprs outputs;
  py::Block body;

  /// The nearest module around it that has a `forward` of its own; itself if it has.
  [[nodiscard]] Module* runner();
  [[nodiscard]] bool contains(const Module* other) const;
};

Module* common_ancestor(Module* a, Module* b);
/// Like `self.encoder.layer[0]`, where `start` stands for `from`. The names must be settled.
py::Expr path_to(const Module& target, const Module& from, const py::Expr& start);

/// Statements that stay together: one, or a loop with what starts its variables. Only it assigns what it assigns.
struct Unit {
  py::Block statements;
  Module* owner = nullptr;
  py::Exprs reads;  ///< Each variable once.
  py::Exprs writes;
  std::vector<std::size_t> members;
  bool is_early = false;  ///< It is to run as soon as it can.

  /// Whether it only assigns one number, or a dtype or a device.
  [[nodiscard]] bool is_on_host() const;
  [[nodiscard]] bool is_assignment() const;
  [[nodiscard]] const Origin* origin() const;
};

struct Tree {
  /// `body` ends in its `return`, and `remove_unused` has run on it.
  Tree(py::Block body, py::Exprs arguments, const std::vector<Member>& held, const Facts& known);

  const Facts* facts;
  std::deque<Member> members;
  std::vector<Module*> homes;  ///< Of each member. Null until it is placed.
  std::deque<Module> modules;  ///< Each after its parent.
  std::vector<Unit> units;
  std::unordered_map<const py::Variable*, py::Expr> annotations;  ///< Of variables that the steps add.

  std::unordered_map<const Origin*, Module*> scopes;  ///< The module that each statement came from, if that is known.
  bool is_inferred = false;                           ///< The paths are from the data flow, so no key has to be kept.

  [[nodiscard]] Module& root() { return modules.front(); }
  Module& add_module(Module& parent, std::string name);
  /// Finds or adds it.
  Module& child(Module& parent, const std::string& name);
  void place(std::size_t member, Module& home);
  /// Places a layer without tensors at `home`, unless it is there, and makes the unit call that.
  void add_layer(const py::Expr& constructor, Module& home, Unit& unit);

  /// How statements refer to it, wherever they stand, until their class is written.
  [[nodiscard]] static py::Expr reference(const Module& module);
  /// Null unless `expr` is such a reference, or one to a member that has been placed.
  [[nodiscard]] Module* referred(const py::Expr& expr);
  [[nodiscard]] std::optional<std::size_t> member_at(const py::Expr& expr) const;

  [[nodiscard]] Unit unit(py::Block statements, Module* owner) const;
  /// Finds what it reads, writes and refers to.
  void survey(Unit& unit) const;
  /// The position of the unit that assigns each variable. The model's inputs have none.
  [[nodiscard]] std::unordered_map<const py::Variable*, std::size_t> definitions() const;
  /// The variables that depend on a weight or on noise: the data, as opposed to masks, positions and sizes.
  [[nodiscard]] std::unordered_set<const py::Variable*> data_variables() const;

 private:
  std::unordered_map<std::string, std::size_t> by_attribute_;
};

/// The constructor of the layer of `torch.nn` that does what the unit does, if it is an activation or a pooling.
std::optional<py::Expr> plain_layer(const Unit& unit);

// The steps.

/// Gives every unit an owner, and a home to each member whose path the file tells.
void follow_names(Tree& tree);
/// Moves out of a list's item what it computes for the other items too.
void hoist_shared_values(Tree& tree);
/// Places the members that have no home yet where they are used. Tensors that others use become variables.
void place_remaining_members(Tree& tree);
/// Lets each module read sizes, the dtype and the device from its own tensors.
void localize_sizes(Tree& tree);
/// Finds the modules whose units do the same several times over.
void find_repeated_calls(Tree& tree);
/// Makes layers of `torch.nn` of the items of lists that only apply an activation, a pooling or padding.
void restore_plain_layers(Tree& tree);
/// Puts each module's units next to each other. One whose units cannot be, or that is called again, loses its
/// `forward`.
void arrange(Tree& tree);
/// Fills `children` and `items`, and gives each module an identifier.
void attach_members(Tree& tree);
/// Fills `inputs`, `outputs` and `body`.
void write_bodies(Tree& tree);
/// Gives its `forward` to a module that is called more than once, or inside a branch or a loop.
void outline_calls(Tree& tree);
/// Writes a loop where a body does the same with each item of a list.
void roll_loops(Tree& tree);

}  // namespace nnferry::pytorch::modules
