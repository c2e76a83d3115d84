// weft's own methods. They are written as a user's would be.
#pragma once

#include <weft/autograd/factories.h>
#include <weft/autograd/ops.h>
#include <weft/training/method.h>

namespace weft::training::methods {

Recipe barlow();
Recipe vicreg();
Recipe simclr();
Recipe lejepa();
Recipe byol();
Recipe simsiam();
Recipe moco();
Recipe swav();
Recipe dino();
Recipe mae();
Recipe mocov3();
Recipe nnclr();
Recipe msn();
Recipe ibot();
Recipe dinov2();
Recipe ijepa();
Recipe distil();

}  // namespace weft::training::methods
