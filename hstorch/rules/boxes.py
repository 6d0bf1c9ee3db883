import torch
def learn_object_boxes(forest, grammar, settings):
    return grammar.mean.new_tensor([-.2,-.2,.2,.2]).repeat(len(grammar),1)
def main_boxes(forest, grammar, object_box):
    return object_box[:1].expand(len(forest),4)+.5
