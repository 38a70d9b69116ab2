#pragma once

#include "model/hf/config_table.h"
#include "model/mixers/attention.h"

// transformers 4 writes rope_theta and rope_scaling; 5 puts all of it in rope_parameters, and reads
// both forms. Each of these also binds the context that the positions were made for.
namespace lockstep {

// The rotary positions of every block. `partial` says that the class can turn a part of a head.
void RopeFields(ConfigTable& t, RopeSpec& rope, ModelSpec& m, bool partial = false);

// Those of the blocks without a window and of those with one, after WindowFields. `local_name`, if
// the class has one, is the field of the latter's base in the older form.
void RopeFieldsByLayer(ConfigTable& t, ModelSpec& m, double local_theta,
                       const char* local_name = "");

}  // namespace lockstep
