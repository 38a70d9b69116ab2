#include "dist/mesh.h"

namespace lockstep {

Groups Mesh::GroupsOf(int rank) const {
  Groups groups;
  groups[Group::kWorld] = {0, rank, ranks()};
  groups[Group::kReplicas] = {0, rank, data};
  return groups;
}

}  // namespace lockstep
