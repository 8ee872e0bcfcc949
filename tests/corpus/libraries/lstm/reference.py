import torch
import torch.nn as nn


class Model(nn.Module):
    def __init__(self):
        super().__init__(); self.l=nn.LSTM(16,32,batch_first=True)
    def forward(self,x): return self.l(x)[0]
def get_inputs(): return [torch.rand(4,8,16)]
def get_init_inputs(): return []
