"""Where does each trace abandon its answer, by forced answers and by the answer probe?"""
